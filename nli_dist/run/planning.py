"""Make a run's plan: read and check its settings, data and models before any cluster starts."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nli_dist.arguments.models import locate_saved
from nli_dist.config.run_format import RUN_FORMAT, format_rules
from nli_dist.config.schema import Config, TeacherSource
from nli_dist.data.corpus import TEACHER
from nli_dist.data.stages import COLUMNS
from nli_dist.data.stages.augmentation import check_augment, kinds_for_a_teacher
from nli_dist.data.stages.long_rows import check_long, check_room
from nli_dist.data.stages.weights import class_weights
from nli_dist.data.tokens import PairLimit
from nli_dist.errors import InputError, suggestion
from nli_dist.inference.content import ModelContent, check_saved
from nli_dist.inference.model_labels import ModelLabels, ModelLabelsError
from nli_dist.inference.precision import check_precision
from nli_dist.inference.saved import Card
from nli_dist.io.cache import Cache
from nli_dist.io.storage import Location
from nli_dist.labels import label_set
from nli_dist.methods.base import TeacherOptions
from nli_dist.methods.factory import keeps_unlabelled_rows, method_columns, method_options
from nli_dist.models.devices import loading_on_cpu
from nli_dist.models.experts import FEATURES
from nli_dist.run.checks import check_objective, check_validation_is_new
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import check_same_run, run_format_of, with_defaults_of
from nli_dist.run.initial_model import checked_tokenizer, find_origin
from nli_dist.run.old_runs.fingerprints import old_fingerprints
from nli_dist.run.pins import Pins
from nli_dist.run.plan import Plan, origin_setting
from nli_dist.run.sets import SetReader, find_sources
from nli_dist.run.teachers import NamedTeacher, find_teacher, teacher_config


def plan_together(configs: Iterable[Config]) -> list[Plan]:
    """Plan runs that will be compared. Those that have not begun take the format and Hub commits of those that have."""
    folders = [(config, RunFolder(Location.of(str(config.output_dir)))) for config in configs]
    run_format = min(run_format_of(folder) for _, folder in folders)
    commits = {name: commit for _, folder in folders for name, commit in Pins.of_run(folder).commits.items()}
    plans = []
    for config, _ in folders:
        plans.append(plan_run(config, run_format=run_format, pins=Pins(commits)))
        commits = plans[-1].commits | commits
    return plans


@loading_on_cpu()
def plan_run(
    config: Config,
    reference_plan: Plan | None = None,
    run_format: int | None = None,
    student: Plan | None = None,
    pins: Pins | None = None,
) -> Plan:
    """Read and check everything that a run needs, and return its plan. Bad input raises an `InputError`.

    Args:
        config: The run's settings, from `resolve_config`.
        reference_plan: For a trial, the plan whose validation set the whole search is scored on.
        run_format: The format of the study, search or run that this run is part of.
        student: For a teacher's run, the student's plan. The teacher uses its labelled rows and its validation set.
        pins: The pins of the study, search or run that this run is part of. A run that has begun keeps those it has.
    """
    assert config.output_dir is not None
    folder, data, options = RunFolder(Location.of(config.output_dir)), config.data, method_options(config.method)
    starts_over = bool(check_same_run(folder, config))
    if reference_plan:
        run_format = reference_plan.run_format
    elif run_format is None:
        run_format = RUN_FORMAT if starts_over else run_format_of(folder)
    config = with_defaults_of(run_format, config)
    sources = find_sources(data, run_format) if student is None else {}
    cache = Cache.at(data.cache_dir or _default_cache(folder.root))
    pins = (Pins() if starts_over else Pins.of_run(folder)).with_defaults(pins or Pins())
    origin = replace(find_origin(config, cache, pins.commits), vocabulary_size=config.train.vocabulary_size)
    tokenizer = checked_tokenizer(origin, data.max_length, options)

    user_columns = [name for name in method_columns(options) if name not in COLUMNS]
    head_labels = None if origin.head_labels is None else label_set(origin.head_labels)
    if student is None:
        reader = SetReader(data, sources, cache, run_format, keeps_unlabelled_rows(config))
        sets = reader.read(user_columns, head_labels, reference_plan.sets.hold_out if reference_plan else None)
        if format_rules(run_format).refuses_seen_validation and config.train.max_steps != 0:
            check_validation_is_new(sets, cache)
    else:
        sets = replace(student.sets.without_tests(), with_unlabelled=None)
        student_columns = method_columns(method_options(student.config.method))
        if set(user_columns) - set(student_columns) or head_labels not in (None, sets.labels):
            raise InputError("A teacher must have its student's labels, and read only columns that its student reads.")
    if reference_plan and sets.labels != reference_plan.sets.labels:
        raise InputError("All of a search's trials must have the same labels, so that their scores are comparable.")
    class_weights(config.train.class_weights, sets.labels, sets.train.label_counts)
    check_objective(config.train.select_by, "train.select_by", sets)
    expert = _find_expert(config.debias.expert, sets.labels)
    options.check_rows(sets.all_train.sets)
    check_augment(data.augment, sets.all_train.sets, sets.labels)
    check_long(data, sets.all_train.sets, sets.labels)
    assert origin.content is not None
    models = {origin_setting(config): origin.content} | ({"debias.expert": expert} if expert else {})
    if options.earlier_run is not None:
        models["method.vectors_from"] = ModelContent.of_saved(locate_saved(options.earlier_run))

    plan = _with_teachers(
        Plan(config, folder, cache, origin, tokenizer, sets, models, pins, run_format, reference_plan)
    )
    if plan.fits_long_rows:
        has_model = bool(plan.teacher or plan.labeller or origin.head_labels)
        check_room(PairLimit(tokenizer, data.max_length), sets.all_train, sets.labels, splits_claims=has_model)
    plan = replace(plan, old_fingerprints=old_fingerprints(plan))
    check_same_run(folder, config, plan.fingerprints, plan.places)
    return plan


def _with_teachers(plan: Plan) -> Plan:
    """Return the plan with its teacher and its labeller. A teacher that must be trained gets a plan too."""
    options, augment = method_options(plan.config.method), plan.config.data.augment
    train = plan.config.train
    pins = Pins({**plan.pins.commits, **plan.commits}, plan.inner_precision)

    def find(key: str, source: TeacherSource, labels: ModelLabels | None) -> NamedTeacher | Plan:
        try:
            check_precision(train.teacher_precision)
            if isinstance(source, str):
                return find_teacher(source, labels, plan.sets.labels, plan.cache, pins.commits, train.teacher_precision)
            config = teacher_config(plan.config, source, plan.cache, plan.inner_precision)
            return plan_run(config, run_format=plan.run_format, student=plan, pins=pins)
        except ModelLabelsError as error:
            raise InputError(f"{key}: {error.for_setting(f'{key}_labels')}") from None
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    teacher = labeller = None
    if train.teacher is not None:
        if TEACHER in method_columns(options):
            raise InputError(
                f"The method {options.name} has a teacher of its own, so it cannot have train.teacher too."
            )
        teacher = find("train.teacher", train.teacher, train.teacher_labels)
    elif TEACHER in method_columns(options):
        teacher = find("method.teacher", options.teacher_source, getattr(options, "teacher_labels", None))
    kinds = kinds_for_a_teacher(augment)
    if kinds or plan.sets.with_unlabelled:
        if augment.teacher is not None:
            labeller = find("data.augment.teacher", augment.teacher, augment.teacher_labels)
        elif teacher is not None and (train.teacher is not None or isinstance(options, TeacherOptions)):
            labeller = teacher
        else:
            rows = f"data.augment.{kinds[0]}" if kinds else "A training set without labels"
            raise InputError(
                f"{rows} needs a model to label its rows. Set data.augment.teacher=MODEL, "
                "or train with method.name=distill."
            )
    return replace(plan, teacher=teacher, labeller=labeller)


def _default_cache(output_dir: Location) -> str | None:
    """Return a cache in the run's bucket, which all its nodes must reach. None stands for the usual cache."""
    return None if output_dir.is_local or Cache.is_named() else str(output_dir.bucket / "nli-dist-cache")


def _find_expert(name: str, labels: tuple[str, ...]) -> ModelContent | None:
    """Check and return the model that `debias.expert` names, or return None if it names a linear expert."""
    if name in FEATURES:
        return None
    if "://" not in name and not Path(name).expanduser().exists():
        raise InputError(
            f"debias.expert={name} is neither an expert nor a model's folder. {suggestion(name, FEATURES)}"
        )
    folder = locate_saved(name)
    if (model_labels := Card.read(folder).labels) != labels:
        raise InputError(f"debias.expert={name} has the labels {', '.join(model_labels)}, not the training set's.")
    check_saved(folder)
    return ModelContent.of_saved(folder)
