"""Carry out a plan: hold its folder, prepare and train on Ray, and publish the result to MLflow."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from nli_dist.cluster.connection import connect, head_start, is_private
from nli_dist.config.schema import Config
from nli_dist.errors import DamagedFile, InputError
from nli_dist.evaluation.scores import Evaluation
from nli_dist.inference.content import check_saved
from nli_dist.inference.saved import WEIGHTS, Card, missing_files
from nli_dist.io.lock import locked
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import claim
from nli_dist.run.plan import Plan, check_before_training
from nli_dist.run.preparation import prepare_on_ray
from nli_dist.run.reuse import take_over
from nli_dist.tracking.registration import register
from nli_dist.tracking.runs import Mirror
from nli_dist.training.checkpoint.integrity import DamagedCheckpoint, check_file
from nli_dist.training.checkpoint.store import Checkpoints

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class TrainResult:
    output_dir: str
    metrics: dict[str, Any]
    """The content of `metrics.json`."""
    mlflow_run_id: str
    registered_version: int | None = None


def run_plan(
    plan: Plan,
    on_progress: OnProgress = ignore,
    parent: str | None = None,
    runs: int = 1,
    donor: RunFolder | None = None,
) -> TrainResult:
    """In a study, `parent` is its MLflow run, `runs` how many share the cluster, and `donor` a run that trained alike."""
    folder = plan.folder
    finished = is_finished(folder)
    with ExitStack() as stack:
        if not finished and donor is None:
            stack.enter_context(head_start())
            check_before_training(plan)
        check_lock = stack.enter_context(locked(folder.root))
        claim(folder, plan.config, plan.fingerprints, plan.run_format)  # checked again, now that it cannot change
        mirror = Mirror(folder, plan.config, plan.fingerprints, parent)
        if finished or is_finished(folder):
            logger.info("%s has already finished.", plan.config.output_dir)
            warn_of_other_precision(plan)
        else:
            if donor is None:
                _say_where_it_starts(plan)
            mirror.open()
            with mirror.following():
                if donor is None:
                    _train(plan, mirror, on_progress, check_lock, runs, in_study=parent is not None)
                else:
                    logger.info("%s has the weights of %s, so it is only scored.", folder.root.name, donor.root.name)
                    take_over(plan, donor)
        if not folder.report.exists():
            from nli_dist.reports.evaluation import evaluation_page  # the first step need not wait for Matplotlib

            folder.report.write(evaluation_page(folder.root.name, folder.metrics.read_stored(Evaluation)).html())
        name, version = plan.config.mlflow.register_as, None
        if name or not mirror.run.complete:
            on_progress(Progress("sending the run to MLflow"))
            mirror.finish()
        if name:
            version = register(name, folder, mirror.run, plan.config, plan.fingerprints)
        return TrainResult(str(folder.root), folder.metrics.read_json(), mirror.run.run_id, version)


def is_finished(folder: RunFolder) -> bool:
    """Whether a run or a search has its scores and its model, both whole."""
    return folder.metrics.exists() and _loss(folder) is None


def warn_of_other_precision(plan: Plan) -> None:
    """Say so if a finished run's scores are not those of the precision that the plan asks for."""
    wanted = plan.config.scale.precision
    trained = plan.folder.metrics.read_json().get("precision")  # the first release did not record it
    if trained and wanted not in ("auto", trained):
        logger.warning(
            "%s finished in %s, so scale.precision=%s changes nothing. To train in that, choose another output_dir.",
            plan.config.output_dir,
            trained,
            wanted,
        )


def cpu_workers(config: Config) -> int:
    """The CPUs that a private cluster must offer for this run, however many cores there are."""
    scale = config.scale
    return (1 if scale.workers == "auto" else scale.workers) * (
        1 if scale.cpus_per_worker == "auto" else scale.cpus_per_worker
    )


def _loss(folder: RunFolder) -> str | None:
    """What a run that had finished has lost since."""
    if missing := missing_files(folder.model):
        return f"{folder.model} lacks {', '.join(missing)}." if folder.model.exists() else f"{folder.model} is missing."
    try:
        folder.metrics.read_stored(Evaluation)
        check_saved(folder.model)
        if not Card.read(folder.model).checksums:  # a model of an earlier release can be checked only by its header
            check_file(folder.model / WEIGHTS, None)
    except (DamagedFile, DamagedCheckpoint) as error:
        return str(error)
    return None


def _say_where_it_starts(plan: Plan) -> None:
    folder, checkpoints = plan.folder, Checkpoints(plan.folder.checkpoints)
    for damage in checkpoints.set_aside_damaged():
        logger.warning("%s", damage)
    steps = checkpoints.steps()
    if folder.metrics.exists():
        if not steps:
            raise InputError(
                f"{_loss(folder)} The run has no checkpoint to make it from. To train it again, remove {folder.metrics}."
            )
        logger.warning("%s It is made again from the checkpoint of step %d.", _loss(folder), steps[-1])
    elif plan.steps in steps:
        logger.info("%s has its trained weights, so only the scoring is left.", plan.config.output_dir)
    elif steps:
        logger.info("Resuming %s from step %d.", plan.config.output_dir, steps[-1])


def _train(
    plan: Plan, mirror: Mirror, on_progress: OnProgress, check_lock: Callable[[], None], runs: int, *, in_study: bool
) -> None:
    folder, told = plan.folder, set[str]()

    def tell(report: dict[str, Any]) -> None:
        """What is new in a worker's status, or in the run's metrics."""
        if (precision := report.get("precision", "fp32")) != "fp32" and precision not in told:
            told.add(precision)
            logger.info("Training in %s, with fp32 master weights. The saved model is fp32.", precision)
        for notice in report.get("notices", []):
            if notice not in told:
                told.add(notice)
                logger.warning("%s", notice)

    on_progress(Progress("starting Ray"))
    with connect(folder.log, cpu_workers(plan.config)):
        from nli_dist.cluster.board import Board, Posts  # Ray is imported only once `connect` has set its environment
        from nli_dist.cluster.launch import launch
        from nli_dist.cluster.placement import Placement, fit_or_explain

        def watch(placement: Placement, posts: Posts) -> None:
            check_lock()
            mirror.statuses, status = posts.statuses, posts.statuses.get(0, {})
            tell(status)
            activity = f"{status.get('phase')} {plan.config.method.name}"
            if "step" in status:
                on_progress(Progress(activity, status["step"], plan.steps, status["loss"], status["pairs_per_second"]))
            else:  # a run that had only its scoring left takes no step
                on_progress(Progress(activity if status.get("phase") == "scoring" else f"starting {placement}"))

        board = Board.of_this_job()
        if not is_private():
            on_progress(Progress("asking the cluster for nodes"))
        placement = fit_or_explain(plan.config, runs)
        if not in_study:
            placement.explain()
        on_progress(Progress("preparing the data"))
        launch(prepare_on_ray(plan, placement), placement, board, watch, runs)
    tell(folder.metrics.read_json())
