"""`nli-dist train`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.config.schema import Config
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.runtime.cluster import connect
from nli_dist.runtime.lock import locked
from nli_dist.tracking.publishing import register
from nli_dist.tracking.runs import Mirror
from nli_dist.training.checkpoints import Checkpoints
from nli_dist.training.folder import read_if_there
from nli_dist.training.identity import claim
from nli_dist.workflows.planning import Plan, plan_run, resolve_config, warn_of_long_warmup
from nli_dist.workflows.progress import OnProgress, Progress, ignore

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class TrainResult:
    output_dir: str
    metrics: dict[str, Any]
    """The content of `metrics.json`."""
    mlflow_run_id: str
    registered_version: int | None = None


def train(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> TrainResult:
    """Train one model, resume it, or return its result if it has finished.

    `recipe` is a YAML file or a mapping. `overrides` is a list of `key=value`, or a mapping by dotted key.
    """
    config = resolve_config(recipe, overrides)
    on_progress(Progress("reading the data"))
    return run_plan(plan_run(config), on_progress)


def run_plan(plan: Plan, on_progress: OnProgress = ignore, parent: str | None = None, runs: int = 1) -> TrainResult:
    """`parent` is the MLflow run of the study that this run belongs to, and `runs` how many share the cluster."""
    folder = plan.folder
    with locked(folder.root) as check_lock:
        claim(folder, plan.config, plan.fingerprints)  # checked again, now that nobody else can change it
        mirror = Mirror(folder, plan.config, plan.fingerprints, parent)
        if folder.metrics.exists():
            logger.info("%s has already finished.", plan.config.output_dir)
        else:
            warn_of_long_warmup(plan)
            mirror.open()
            with mirror.following():
                _train(plan, on_progress, check_lock, runs)
        if not folder.report.exists():
            folder.report.write(evaluation_page(folder.root.name, folder.metrics.read_stored(Evaluation)).html())
        name, version = plan.config.mlflow.register_as, None
        if name or not mirror.run.complete:
            on_progress(Progress("sending the run to MLflow"))
            mirror.finish()
        if name:
            version = register(name, folder, mirror.run, plan.config, plan.fingerprints)
        return TrainResult(str(folder.root), folder.metrics.read_json(), mirror.run.run_id, version)


def cpu_workers(config: Config) -> int:
    """The CPUs that a private cluster must offer for this run, however many cores there are."""
    scale = config.scale
    return (1 if scale.workers == "auto" else scale.workers) * (
        1 if scale.cpus_per_worker == "auto" else scale.cpus_per_worker
    )


def _train(plan: Plan, on_progress: OnProgress, check_lock: Callable[[], None], runs: int) -> None:
    folder, name = plan.folder, plan.config.method.name
    steps = Checkpoints(folder.checkpoints).steps()
    if plan.steps in steps:
        logger.info("%s has its trained weights, so only the scoring is left.", plan.config.output_dir)
    elif steps:
        logger.info("Resuming %s from step %d.", plan.config.output_dir, steps[-1])
    on_progress(Progress("starting Ray"))
    with connect(folder.log, cpu_workers(plan.config)):
        from nli_dist.runtime.launch import launch  # Ray is imported only once `connect` has set its environment
        from nli_dist.runtime.placement import Placement, fit_or_explain
        from nli_dist.workflows.preparing import prepare_job

        def watch(placement: Placement) -> None:
            check_lock()
            with suppress(OSError):
                status = read_if_there(folder.status(0)) or {}
                if "step" in status:
                    activity = f"{status['phase']} {name}"
                    on_progress(
                        Progress(activity, status["step"], plan.steps, status["loss"], status["pairs_per_second"])
                    )
                else:
                    on_progress(Progress(f"starting {placement}"))

        placement = fit_or_explain(plan.config, runs)
        on_progress(Progress("preparing the data"))
        launch(prepare_job(plan, placement), placement, watch, runs)
    folder.live.delete()
