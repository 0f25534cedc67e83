"""The line of stages from a checked plan to what the workers train on: derive rows, then add columns."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nli_dist.arguments.models import locate_saved
from nli_dist.config.recipes import override_keys
from nli_dist.config.run_format import words_version
from nli_dist.data import seen_pairs
from nli_dist.data.corpus import ID, POSSIBLE_LABELS, ROW_WEIGHT, SECOND_TWIN
from nli_dist.data.rows import Rows
from nli_dist.data.seen_pairs import SeenPairs
from nli_dist.data.stages import with_columns
from nli_dist.data.stages.added_rows import added_rows
from nli_dist.data.stages.augmentation import derive
from nli_dist.data.stages.experts import predicted
from nli_dist.data.stages.mixture import mix
from nli_dist.data.stages.teachers import label_rows
from nli_dist.data.stages.tokens import tokenise
from nli_dist.data.stages.workspace import Teacher, Workspace
from nli_dist.inference.content import CheckedExpert
from nli_dist.inference.saved import MODEL_EXPERT, Card, SavedExpert, load_saved, weights_digest
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location
from nli_dist.labels import NOT_ENTAILMENT
from nli_dist.methods.factory import method_columns, method_options
from nli_dist.models.expert_cache import fit_expert
from nli_dist.models.experts import FEATURES, label_shares
from nli_dist.run.backends import Backend
from nli_dist.run.folder import RunFolder
from nli_dist.run.pins import Pins
from nli_dist.run.plan import Plan, plan_run
from nli_dist.run.settings import check_config, with_keys
from nli_dist.run.teachers import NamedTeacher
from nli_dist.training.prepared import PreparedRun

logger = logging.getLogger("nli_dist")

ExecuteInner = Callable[[str, Plan], None]
"""A function that carries out an inner run, such as a teacher's. It is given a name for the progress bar, and the plan."""


def _check_visible(plan: Plan, backend: Backend) -> None:
    """Check that every node can reach the run's folder, its cache, and the models that it reads."""
    origin, expert = plan.origin, plan.config.debias.expert
    read = {
        "train.init_from" if origin.head_labels else "encoder": origin.saved
        or (Location.of(origin.name) if Path(origin.name).is_dir() else None),
        "method.vectors_from": plan.earlier_model,
        "method.teacher": plan.teacher.place if isinstance(plan.teacher, NamedTeacher) else None,
        "data.augment.teacher": plan.labeller.place if isinstance(plan.labeller, NamedTeacher) else None,
        "debias.expert": None if expert in FEATURES else locate_saved(expert),
    }
    bases = {key: content.base for key, content in plan.models.items() if content.base and Path(content.base).is_dir()}
    read |= {f"the base model of {key}": Location.of(base) for key, base in bases.items()}
    backend.check_visible(
        {"output_dir": plan.folder.root, "data.cache_dir": plan.cache.root},
        {key: place for key, place in read.items() if place is not None},
    )


def prepare(plan: Plan, backend: Backend, execute_inner: ExecuteInner) -> PreparedRun:
    """Run the stages that turn a plan's sets into the cached tables that the workers read."""
    _check_visible(plan, backend)
    for content in plan.models.values():  # in a study, hours may have passed since the plan was made
        content.check()
    teacher, labeller = (_teacher(own, execute_inner) if own else None for own in (plan.teacher, plan.labeller))
    workspace = replace(_workspace(plan, backend, execute_inner), teacher=teacher, labeller=labeller)
    labelled = mix(workspace, plan.sets.train)
    rows = label_rows(workspace, derive(workspace, mix(workspace, plan.sets.all_train)))
    expert = judge = _saved_expert(plan, labelled)
    if plan.yardstick is not None:
        fixed = plan.yardstick
        judge = _saved_expert(fixed, mix(_workspace(fixed, backend, execute_inner), fixed.sets.train))
    hard = predicted(workspace, plan.sets.validation, [judge.predictions()])
    return PreparedRun(
        plan.config,
        plan.folder,
        plan.sets.labels,
        plan.origin,
        replace(with_columns(workspace, rows, _training_columns(plan, rows)), original=tokenise(workspace, labelled)),
        replace(with_columns(workspace, plan.sets.validation, ()), columns={"expert": hard}),
        plan.sets.tests,
        expert,
        None if judge == expert else judge,
        plan.earlier_model,
        model_files={seen_pairs.FILE: _training_pairs(plan)},
        # Before format 3, every label had the threshold of a label with a third of the rows.
        label_shares=_label_shares(judge) if plan.run_format >= 3 else (1 / 3,) * len(plan.sets.labels),
        added=added_rows(rows),
        column_names=plan.sets.column_names,
    )


def _teacher(found: NamedTeacher | Plan, execute_inner: ExecuteInner) -> Teacher:
    """One that is given by its settings is trained first, as an ordinary run in the cache."""
    if isinstance(found, NamedTeacher):
        return Teacher(found.key, found.load)

    def build(folder: Location) -> dict[str, Any]:
        logger.info("Training the teacher for %s steps, in %s.", f"{found.steps:,}", folder / "run")
        config = with_keys(found.config, {"output_dir": str(folder / "run")})
        execute_inner("the teacher", replace(found, config=config, folder=RunFolder(folder / "run")))
        return {"source": f"a teacher: {found.config.method.name} on {found.origin.name}"}

    folder, _ = found.cache.entry("models", ("teacher", found.training_key), build)
    return Teacher(weights_digest(folder / "run/model") + found.training_key, partial(load_saved, folder / "run/model"))


def _training_columns(plan: Plan, rows: Rows) -> list[str]:
    """Those that the method names, and those that `Targets` applies for every method where the run has them."""
    weighted = plan.config.train.class_weights is not None or "weight" in rows.shards.read(0).column_names
    two_way_rows = NOT_ENTAILMENT in rows.label_counts and NOT_ENTAILMENT not in plan.sets.labels
    named = method_columns(method_options(plan.config.method))
    twins = plan.config.data.augment.word_order > 0
    return [ID, *[ROW_WEIGHT] * weighted, *[POSSIBLE_LABELS] * two_way_rows, *[SECOND_TWIN] * twins, *named]


def _saved_expert(plan: Plan, rows: Rows) -> SavedExpert:
    name, seed = plan.config.debias.expert, plan.config.data.seed
    if name in FEATURES:
        version, limited = words_version(plan.run_format), plan.run_format >= 3
        return SavedExpert(
            name, fit_expert(name, rows, plan.sets.labels, seed, plan.cache, version, limit_bytes=limited)
        )
    content = plan.named_models["debias.expert"]
    return CheckedExpert(MODEL_EXPERT, Location(content.name), content)


def _training_pairs(plan: Plan) -> Location:
    """The file of the pairs that the run trains on, and that the model which it starts from was trained on."""
    sets, start = plan.sets.all_train.sets, plan.origin.saved

    def build(folder: Location) -> dict[str, Any]:
        SeenPairs.of(sets, SeenPairs.stored_in(start) if start else None).store_in(folder)
        return {"source": "the hashes of training pairs"}

    key = "training pairs", [rows.key for rows in sets], start and plan.origin_digest
    return plan.cache.entry("columns", key, build)[0] / seen_pairs.FILE


def _label_shares(expert: SavedExpert) -> tuple[float, ...] | None:
    """A model that serves as an expert has the shares of its own expert, which was fitted on the same rows."""
    if expert.kind == MODEL_EXPERT:
        return _label_shares(SavedExpert(Card.read(expert.folder).expert, expert.folder / "expert"))
    return label_shares(expert.load())


def _workspace(plan: Plan, backend: Backend, execute_inner: ExecuteInner) -> Workspace:
    def run_inner(recipe: dict[str, Any]) -> None:
        scale = plan.config.scale.model_dump() | {"workers": 1, "precision": plan.inner_precision}
        config = check_config(override_keys(recipe, {"scale": scale, "data.cache_dir": plan.cache.root.uri}))
        inner = plan_run(config, run_format=max(plan.run_format, 2), pins=Pins(plan.commits))
        for content in plan.models.values():  # its result is cached under the digest that the outer plan has
            content.check()
        execute_inner("the shallow expert", inner)

    return Workspace(
        config=plan.config,
        cache=plan.cache,
        labels=plan.sets.labels,
        tokenizer=plan.tokenizer,
        encoder=plan.origin.name,
        experts=method_options(plan.config.method).experts,
        run_format=plan.run_format,
        groups=lambda: plan.sets.all_train.groups,
        gpus=backend.gpus_per_task,
        map_shards=backend.map_shards,
        train=run_inner,
        training_key=digest(plan.origin_digest, plan.inner_precision),
    )
