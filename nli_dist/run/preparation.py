"""Run the data stages that turn a plan's sets into the cached tables that the workers train on."""

import json
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from nli_dist.config.recipes import override_keys
from nli_dist.data import seen_pairs
from nli_dist.data.corpus import BY_RULE, ID, POSSIBLE_LABELS, ROW_WEIGHT, SECOND_TWIN, TEACHER, Corpus, LongRows
from nli_dist.data.rows import Rows, labelled_part
from nli_dist.data.seen_pairs import SeenPairs
from nli_dist.data.stages import with_columns
from nli_dist.data.stages.added_rows import added_rows
from nli_dist.data.stages.augmentation import counts, derive
from nli_dist.data.stages.experts import predicted
from nli_dist.data.stages.long_rows import fit_rows, has_long, without_long
from nli_dist.data.stages.mixture import mix
from nli_dist.data.stages.teachers import label_rows
from nli_dist.data.stages.tokens import tokenise
from nli_dist.data.stages.workspace import Teacher, Workspace
from nli_dist.data.tokens import PairLimit
from nli_dist.inference.content import CheckedExpert
from nli_dist.inference.precision import at_precision
from nli_dist.inference.saved import MODEL_EXPERT, Card, SavedExpert, load_saved, weights_digest
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.labels import NOT_ENTAILMENT
from nli_dist.methods.factory import method_columns, method_options
from nli_dist.models.expert_cache import fit_expert
from nli_dist.models.experts import FEATURES, label_shares
from nli_dist.run.backends import Backend
from nli_dist.run.folder import RunFolder
from nli_dist.run.initial_model import longest_pair
from nli_dist.run.pins import Pins
from nli_dist.run.plan import Plan
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import check_config, with_keys
from nli_dist.run.teachers import NamedTeacher, precision_key
from nli_dist.training.prepared import PreparedRun

logger = logging.getLogger("nli_dist")

ExecuteInner = Callable[[str, Plan], None]
"""A function that carries out an inner run, such as a teacher's. It takes a name for the progress bar, and the plan."""


def _check_visible(plan: Plan, backend: Backend) -> None:
    """Check that every node can reach the run's folder, its cache, and the models that it reads."""
    folders = {}
    for setting, model in plan.models.items():  # A name that is not a folder is that of a model on the Hub.
        if model.is_saved or is_bucket_uri(model.name) or Path(model.name).is_dir():
            folders[setting] = Location.of(model.name)
        if model.base and (is_bucket_uri(model.base) or Path(model.base).is_dir()):
            folders[f"the base model of {setting}"] = Location.of(model.base)
    backend.check_visible({"output_dir": plan.folder.root, "data.cache_dir": plan.cache.root}, folders)


def prepare(plan: Plan, backend: Backend, execute_inner: ExecuteInner) -> PreparedRun:
    """Train the run's teachers, mix its sets, add derived rows and columns, and return what the workers need."""
    _check_visible(plan, backend)
    for content in plan.models.values():  # In a study, hours may have passed since the plan was made.
        content.check()
    precision = plan.config.train.teacher_precision
    teacher, labeller = (
        _teacher(each, precision, backend, execute_inner) if each else None for each in (plan.teacher, plan.labeller)
    )
    workspace = replace(_workspace(plan, backend, execute_inner), teacher=teacher, labeller=labeller)
    labelled = mix(workspace, plan.sets.train)
    rows, original, long = _training_rows(plan, workspace, labelled)
    validation = with_columns(workspace, plan.sets.validation, ())
    suite = tuple(with_columns(workspace, each, ()) for each in plan.sets.validation_suite.values())
    expert = hard_by = _saved_expert(plan, labelled)
    if reference := plan.reference_plan:
        hard_by = _saved_expert(reference, mix(_workspace(reference, backend, execute_inner), reference.sets.train))
    hard = predicted(workspace, plan.sets.validation, [hard_by.predictions()])
    fixed_share, earlier = plan.rules.fixed_label_share, plan.named_models.get("method.vectors_from")
    return PreparedRun(
        plan.config,
        plan.folder,
        plan.sets.labels,
        plan.origin,
        replace(with_columns(workspace, rows, _training_columns(plan, rows)), original=tokenise(workspace, original)),
        replace(validation, columns={"expert": hard}),
        plan.sets.tests,
        expert,
        None if hard_by == expert else hard_by,
        Location(earlier.name) if earlier else None,
        model_files={seen_pairs.FILE: _training_pairs(plan)},
        label_shares=(fixed_share,) * len(plan.sets.labels) if fixed_share else _label_shares(hard_by),
        added=added_rows(rows),
        suites=plan.sets.suites,
        validation_suite=suite,
        column_names=plan.sets.column_names,
        label_mappings=plan.sets.label_mappings,
        may_calibrate=plan.rules.fits_temperature,
        is_inner=plan.is_inner,
        long=long,
        extra_windows=sum(_extra_windows(each, workspace.limit) for each in (validation, *suite)) if long else 0,
    )


def _training_rows(plan: Plan, workspace: Workspace, labelled: Rows) -> tuple[Rows, Rows, LongRows | None]:
    """Return the rows to train on, the user's labelled rows among them, and what became of long rows unless they are cut."""
    config, given = plan.config, mix(workspace, plan.sets.all_train)
    if not plan.fits_long_rows:
        untouched = None if plan.cuts_long_rows else LongRows(config.data.max_length)
        return label_rows(workspace, derive(workspace, given)), labelled, untouched
    model = workspace.teacher or workspace.labeller or _initial_model(plan)
    fitted, long = fit_rows(workspace, given, model, longest_pair(plan.origin, config.data.max_length))
    rows, long = without_long(workspace, derive(workspace, fitted), long)
    return label_rows(workspace, rows), labelled if fitted is given else labelled_part(fitted, plan.cache), long


def _initial_model(plan: Plan) -> Teacher | None:
    """Return the model of `train.init_from`, to be asked as a teacher is."""
    origin, train = plan.origin, plan.config.train
    if origin.content is None or origin.head_labels is None:
        return None
    model = NamedTeacher(origin.content, json.dumps(train.init_labels), origin.head_labels, train.teacher_precision)
    return Teacher(model.key, model.load)


def _extra_windows(corpus: Corpus, limit: PairLimit) -> int:
    lengths = corpus.statistics().lengths
    return sum(count * (math.ceil(length / limit.room) - 1) for length, count in lengths.items() if length > limit.room)


def _may_read_long_rows(plan: Plan, workspace: Workspace) -> bool:
    """Return whether `data.long` may give a run's model other weights or another calibration than cutting would."""
    sets = plan.sets
    if plan.config.data.long == "cut":
        return False
    if plan.teachers or counts(plan.config.data.augment, 0):
        return True
    read = mix(workspace, sets.all_train), sets.validation, *sets.validation_suite.values()
    return any(has_long(workspace, rows, workspace.limit) for rows in read)


def _teacher(teacher: NamedTeacher | Plan, precision: str, backend: Backend, execute_inner: ExecuteInner) -> Teacher:
    """Return a teacher for the stages. If it is a plan, it is first trained as an ordinary run in the cache."""
    if isinstance(teacher, NamedTeacher):
        return Teacher(teacher.key, teacher.load, teacher.limit)

    def build(folder: Location) -> dict[str, Any]:
        logger.info("Training the teacher for %s steps, in %s.", f"{teacher.steps:,}", folder / "run")
        config = with_keys(teacher.config, {"output_dir": str(folder / "run")})
        execute_inner("the teacher", replace(teacher, config=config, folder=RunFolder(folder / "run")))
        return {"source": f"a teacher: {teacher.config.method.name} on {teacher.origin.name}"}

    workspace = _workspace(teacher, backend, execute_inner)
    training_key = teacher.training_key + (" uncut" if _may_read_long_rows(teacher, workspace) else "")
    folder, _ = teacher.cache.entry("models", ("teacher", training_key), build)
    key = weights_digest(folder / "run/model") + training_key + precision_key(precision)
    return Teacher(key, lambda: at_precision(load_saved(folder / "run/model"), precision), workspace.limit)


def _training_columns(plan: Plan, rows: Rows) -> list[str]:
    """Return the columns that the workers read: those that the method names, and those that the loop applies."""
    needed = {
        ID: True,
        ROW_WEIGHT: plan.config.train.class_weights is not None or "weight" in rows.shards.read(0).column_names,
        POSSIBLE_LABELS: NOT_ENTAILMENT in rows.label_counts and NOT_ENTAILMENT not in plan.sets.labels,
        SECOND_TWIN: plan.config.data.augment.word_order > 0,
        **dict.fromkeys([TEACHER, BY_RULE], plan.config.train.teacher is not None),
    }
    of_method = method_columns(method_options(plan.config.method))
    return list(dict.fromkeys([*(name for name in needed if needed[name]), *of_method]))


def _saved_expert(plan: Plan, rows: Rows) -> SavedExpert:
    """Return the expert that is saved with the model. A linear expert is first fitted on these rows."""
    name, seed, rules = plan.config.debias.expert, plan.config.data.seed, plan.rules
    if name in FEATURES:
        folder = fit_expert(
            name, rows, plan.sets.labels, seed, plan.cache, rules.words_version, limit_bytes=rules.limits_expert_bytes
        )
        return SavedExpert(name, folder)
    content = plan.named_models["debias.expert"]
    return CheckedExpert(MODEL_EXPERT, Location(content.name), content)


def _training_pairs(plan: Plan) -> Location:
    """Return a file with the hashes of the pairs that the run trains on, and that its initial model was trained on."""
    sets, start = plan.sets.all_train.sets, plan.origin.saved

    def build(folder: Location) -> dict[str, Any]:
        SeenPairs.of(sets, SeenPairs.stored_in(start) if start else None).store_in(folder)
        return {"source": "the hashes of training pairs"}

    key = "training pairs", [rows.key for rows in sets], start and plan.origin_digest
    return plan.cache.entry("columns", key, build)[0] / seen_pairs.FILE


def _label_shares(expert: SavedExpert) -> tuple[float, ...] | None:
    """Return each label's share of the rows that an expert was fitted on. For a model, they are read from its expert."""
    if expert.kind == MODEL_EXPERT:
        return _label_shares(SavedExpert(Card.read(expert.folder).expert, expert.folder / "expert"))
    return label_shares(expert.load())


def _workspace(plan: Plan, backend: Backend, execute_inner: ExecuteInner) -> Workspace:
    def run_inner(recipe: dict[str, Any]) -> None:
        scale = plan.config.scale.model_dump() | {"workers": 1, "precision": plan.inner_precision}
        config = check_config(override_keys(recipe, {"scale": scale, "data.cache_dir": plan.cache.root.uri}))
        inner = plan_run(config, run_format=plan.rules.inner_format, pins=Pins(plan.commits))
        for content in plan.models.values():  # The result is cached under the digests in the outer run's plan.
            content.check()
        execute_inner("the shallow expert", inner)

    return Workspace(
        config=plan.config,
        cache=plan.cache,
        labels=plan.sets.labels,
        tokenizer=plan.tokenizer,
        encoder=plan.origin.name,
        experts=method_options(plan.config.method).experts,
        rules=plan.rules,
        groups=lambda: plan.sets.all_train.groups,
        gpus=backend.gpus_per_task,
        map_shards=backend.map_shards,
        train=run_inner,
        training_key=digest(plan.origin_digest, plan.inner_precision),
    )
