"""Check a run's settings and data, with no cluster. Whatever can be refused early is refused here."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from nli_dist.arguments.models import locate_saved
from nli_dist.config.run_format import FIXED_DEFAULTS, RUN_FORMAT, with_defaults_of
from nli_dist.config.schema import Config, TeacherSource
from nli_dist.data.corpus import TEACHER
from nli_dist.data.samples import sample_texts
from nli_dist.data.stages import COLUMNS
from nli_dist.data.stages.augmentation import check_augment, counts
from nli_dist.data.stages.weights import class_weights
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError, suggestion
from nli_dist.inference.content import ModelContent, check_saved
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.saved import Card, weights_digest
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import SLICE
from nli_dist.io.storage import Location
from nli_dist.labels import label_set
from nli_dist.methods.base import TeacherOptions
from nli_dist.methods.factory import method_columns, method_options
from nli_dist.methods.lookup import code_fingerprint, find_method
from nli_dist.models.experts import FEATURES
from nli_dist.plurals import counted
from nli_dist.run.fingerprints import COMMIT, INNER_PRECISION, MODEL, WEIGHTS_ONLY
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import check_same_run, run_format_of
from nli_dist.run.initial_model import find_origin, tokenizer_of
from nli_dist.run.leaks import check_validation_is_new, leak_notices
from nli_dist.run.lora_checks import check_lora
from nli_dist.run.pins import Pins
from nli_dist.run.sets import RunSets, SetReader, find_sources
from nli_dist.run.settings import changed_settings
from nli_dist.run.teachers import NamedTeacher, find_teacher, teacher_config, weights_only_key
from nli_dist.text.words import NOT_ENGLISH, looks_english
from nli_dist.tracking.registry import is_mlflow_uri
from nli_dist.training.schedule import Schedule

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class Plan:
    config: Config
    folder: RunFolder
    cache: Cache
    origin: Origin
    tokenizer: PairTokenizer
    sets: RunSets
    earlier_model: Location | None
    named_models: dict[str, ModelContent]
    """The models that the run reads, other than its teachers, by the setting that names each."""
    pins: Pins
    run_format: int
    """A resumed run keeps the format that it began with. See `config/run_format.py`."""
    yardstick: "Plan | None" = None
    """For a trial, the plan whose validation set and hard subset the whole search is scored on."""
    teacher: "NamedTeacher | Plan | None" = None
    """The model behind the column `teacher`, or the plan of the run that makes it."""
    labeller: "NamedTeacher | Plan | None" = None
    """The same for the model that labels rows that have no label."""

    @property
    def steps(self) -> int:
        rows = sum(self.sets.all_train.sizes)
        return Schedule(self.config.train, rows + sum(counts(self.config.data.augment, rows).values())).steps

    @property
    def teachers(self) -> "dict[str, NamedTeacher | Plan]":
        """By the setting that names each. A labeller that no setting names is the method's teacher."""
        labeller = self.labeller if self.config.data.augment.teacher is not None else None
        return {key: own for key, own in (("method.teacher", self.teacher), ("data.augment.teacher", labeller)) if own}

    @property
    def models(self) -> dict[str, ModelContent]:
        """Every model that the run reads, or that the run of one of its teachers reads, by its setting."""
        found = dict(self.named_models)
        for setting, teacher in self.teachers.items():
            if isinstance(teacher, NamedTeacher):
                found[setting] = teacher.content
            else:
                found |= {f"{setting}.{key}": content for key, content in teacher.models.items()}
        return found

    @property
    def origin_digest(self) -> str:
        return self.named_models[_origin_key(self.config)].digest

    @property
    def commits(self) -> dict[str, str]:
        return {name: commit for content in self.models.values() for name, commit in content.commits}

    @property
    def inner_precision(self) -> str:
        """The precision of the runs that train its teachers and its shallow expert."""
        return self.pins.precision or self.config.scale.precision

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """What a resume is held to, besides the settings. `run/fingerprints.py` lists them."""
        found = self._data_and_code | {MODEL + key: content.digest for key, content in self.models.items()}
        for setting, teacher in self.teachers.items():
            found[MODEL + setting] = teacher.key if isinstance(teacher, NamedTeacher) else teacher.training_key
        found |= {COMMIT + name: commit for name, commit in self.commits.items()}
        trains_a_teacher = any(isinstance(teacher, Plan) for teacher in self.teachers.values())
        if trains_a_teacher or not FEATURES.keys() >= {*method_options(self.config.method).experts}:
            found[INNER_PRECISION] = self.inner_precision
        if self.run_format < 3:
            return found | self._weights_only
        if self.config.train.select_by == "worst_slice":  # the slices then choose the model
            found["slices"] = digest(sorted(self.config.data.slices))
        return found

    @property
    def places(self) -> dict[str, str]:
        """Where the model of each fingerprint is, as the recipe names it if that is in the registry."""
        settings = self.config.flat()
        found = {
            MODEL + key: settings[key] if is_mlflow_uri(str(settings.get(key))) else str(content)
            for key, content in self.models.items()
        }
        earlier = zip(WEIGHTS_ONLY, (_origin_key(self.config), "method.teacher", "data.augment.teacher"), strict=True)
        return found | {name: found[MODEL + key] for name, key in earlier if MODEL + key in found}

    @property
    def training_key(self) -> str:
        """The same for runs that give the same model. Defaults are left out, since releases add keys."""
        settings = changed_settings(self.config, maths_only=True)
        # `changed_settings` cannot tell these settings' two defaults apart.
        settings |= {key: value for key, value in self.config.flat().items() if key in FIXED_DEFAULTS}
        settings = {key: value for key, value in settings.items() if key not in self.models}  # their content counts
        inputs = {name: value for name, value in self.fingerprints.items() if name not in WEIGHTS_ONLY}
        return digest(settings, inputs, self.run_format, self.config.scale.precision)

    @property
    def _data_and_code(self) -> dict[str, str]:
        code = code_fingerprint(find_method(self.config.method.name))
        return self.sets.fingerprints | ({"method": code} if code else {})

    @property
    def _weights_only(self) -> dict[str, str]:
        """The fingerprints of its models as runs of formats 1 and 2 recorded them. No cache key depends on these."""
        found = {"origin": _weights_digest(self.origin.content)} if self.origin.saved else {}
        for role, own in (("teacher", self.teacher), ("labeller", self.labeller)):
            if isinstance(own, NamedTeacher):
                found[role] = weights_only_key(own)
            elif own:
                settings = changed_settings(own.config, maths_only=True)
                found[role] = digest(settings, own._data_and_code | own._weights_only, own.run_format)
        return found


@lru_cache(maxsize=4)
def _weights_digest(content: ModelContent) -> str:
    return weights_digest(Location(content.name))


def _origin_key(config: Config) -> str:
    return "encoder" if config.train.init_from is None else "train.init_from"


def plan_together(configs: Iterable[Config]) -> list[Plan]:
    """Runs that will be compared. Those that have not begun take the format and the Hub commits of those that have."""
    folders = [(config, RunFolder(Location.of(str(config.output_dir)))) for config in configs]
    run_format = min(run_format_of(folder) for _, folder in folders)
    commits = {name: commit for _, folder in folders for name, commit in Pins.of_run(folder).commits.items()}
    plans = []
    for config, _ in folders:
        plans.append(plan_run(config, run_format=run_format, pins=Pins(commits)))
        commits = plans[-1].commits | commits
    return plans


def plan_run(
    config: Config,
    yardstick: Plan | None = None,
    run_format: int | None = None,
    student: Plan | None = None,
    pins: Pins | None = None,
) -> Plan:
    """The run of a `student`'s teacher has the student's labelled training rows and its validation set.

    `pins` come from the study, search or run that this one is part of. A run that has begun keeps its own.
    """
    assert config.output_dir is not None
    folder, data, options = RunFolder(Location.of(config.output_dir)), config.data, method_options(config.method)
    starts_over = bool(check_same_run(folder, config))
    version = (
        yardstick.run_format if yardstick else run_format or (RUN_FORMAT if starts_over else run_format_of(folder))
    )
    config = with_defaults_of(version, config)
    sources = find_sources(data, version) if student is None else {}
    cache = Cache.at(data.cache_dir or (None if folder.root.is_local else _default_remote_cache(folder.root)))
    pins = (Pins() if starts_over else Pins.of_run(folder)).over(pins or Pins())
    origin = find_origin(config, cache, pins.commits)
    tokenizer = tokenizer_of(origin, data.max_length, options)

    own_columns = [name for name in method_columns(options) if name not in COLUMNS]
    head = None if origin.head_labels is None else label_set(origin.head_labels)
    if student is None:
        reader = SetReader(data, sources, cache, version, options.learns_from_unlabelled)
        sets = reader.read(own_columns, head, yardstick.sets.hold_out if yardstick else None)
        if version >= 3 and config.train.max_steps != 0:
            check_validation_is_new(sets, cache)
    else:
        sets = replace(student.sets, tests={}, with_unlabelled=None)
        if {*own_columns} - {*method_columns(method_options(student.config.method))} or head not in (None, sets.labels):
            raise InputError("It must have its student's labels, and read only columns that its student reads.")
    if yardstick and sets.labels != yardstick.sets.labels:
        raise InputError("All of a search's trials must have the same labels, or their scores would not compare.")
    class_weights(config.train.class_weights, sets.labels, sets.train.label_counts)
    check_objective(config.train.select_by, "train.select_by", sets)
    expert = _find_expert(config.debias.expert, sets.labels)
    options.check_rows(sets.all_train.sets)
    check_augment(data.augment, sets.all_train.sets, sets.labels)
    earlier = None if options.earlier_run is None else locate_saved(options.earlier_run)

    named = {
        _origin_key(config): origin.content,
        "debias.expert": expert,
        "method.vectors_from": earlier and ModelContent.of_saved(earlier),
    }
    models = {key: content for key, content in named.items() if content}
    plan = _with_teachers(
        Plan(config, folder, cache, origin, tokenizer, sets, earlier, models, pins, version, yardstick)
    )
    check_same_run(folder, config, plan.fingerprints, plan.places)
    return plan


def _with_teachers(plan: Plan) -> Plan:
    options, augment = method_options(plan.config.method), plan.config.data.augment
    pins = Pins({**plan.pins.commits, **plan.commits}, plan.inner_precision)

    def find(key: str, source: TeacherSource, labels: ModelLabels | None) -> NamedTeacher | Plan:
        try:
            if isinstance(source, str):
                return find_teacher(source, labels, plan.sets.labels, plan.cache, pins.commits)
            config = teacher_config(plan.config, source, plan.cache, plan.inner_precision)
            return plan_run(config, None, plan.run_format, plan, pins)
        except InputError as error:
            raise InputError(f"{key}: {error}".replace("--model-labels", f"{key}_labels")) from None

    teacher = labeller = None
    if TEACHER in method_columns(options):
        teacher = find("method.teacher", options.teacher_source, getattr(options, "teacher_labels", None))
    if augment.near_premise or plan.sets.with_unlabelled:
        if augment.teacher is not None:
            labeller = find("data.augment.teacher", augment.teacher, augment.teacher_labels)
        elif teacher is not None and isinstance(options, TeacherOptions):
            labeller = teacher
        else:
            raise InputError(
                "data.augment.near_premise needs a model to label its rows. Set data.augment.teacher=MODEL, "
                "or train with method.name=distill."
            )
    return replace(plan, teacher=teacher, labeller=labeller)


def check_objective(objective: str, key: str, sets: RunSets) -> None:
    columns = sets.validation.shards.read(0).column_names
    if objective == "worst_slice" and not any(name.startswith(SLICE) for name in columns):
        raise InputError(f"{key}=worst_slice needs a column of the validation set to slice by: data.slices=[NAME].")


def check_before_training(plan: Plan) -> None:
    """The checks and warnings that a finished run can do without."""
    if plan.origin.head_labels is None:
        plan.origin.check_weights()
    check_lora(plan.config, plan.origin, len(plan.sets.labels), plan.folder)
    for own in (plan.teacher, plan.labeller):
        if isinstance(own, Plan) and own.origin.head_labels is None:
            own.origin.check_weights()
    warmup = plan.config.train.warmup_steps
    if warmup != "auto" and warmup > plan.steps > 0:
        logger.warning(
            "train.warmup_steps=%d is longer than the run (%s), so the learning rate never reaches train.lr.",
            warmup,
            counted(plan.steps, "step"),
        )
    for notice in leak_notices(plan.sets, plan.cache):
        logger.warning("%s", notice)
    training = zip((each.path for each in plan.config.data.training_sets), plan.sets.all_train.sets, strict=True)
    for name, rows in (*training, *plan.sets.tests.items()):
        premises, hypotheses = sample_texts(rows)
        plan.tokenizer.warn_of_unknown(name, premises, hypotheses)
        if not looks_english(premises + hypotheses):
            logger.warning("%s: %s", name, NOT_ENGLISH)


def _default_remote_cache(output_dir: Location) -> str | None:
    """A run on S3 may span nodes, so unless a cache is named, it keeps one in its own bucket."""
    return None if Cache.is_named() else f"s3://{output_dir.path.split('/')[0]}/nli-dist-cache"


def _find_expert(name: str, labels: tuple[str, ...]) -> ModelContent | None:
    """The model that `debias.expert` names, or None for a linear expert."""
    if name in FEATURES:
        return None
    if "://" not in name and not Path(name).expanduser().exists():
        raise InputError(
            f"debias.expert={name} is neither an expert nor a model's folder. {suggestion(name, FEATURES)}"
        )
    folder = locate_saved(name)
    if (own := Card.read(folder).labels) != labels:
        raise InputError(f"debias.expert={name} has the labels {', '.join(own)}, not the training set's.")
    check_saved(folder)
    return ModelContent.of_saved(folder)
