"""A run as a user starts it: with a progress bar and a page, sent to MLflow, and registered if the recipe says so."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.page import Page
from nli_dist.reports.records import evaluation_records
from nli_dist.reports.results import Record, Result
from nli_dist.run.backends import open_backend
from nli_dist.run.callbacks import LogNotices, ShowProgress, WritePage, page_of
from nli_dist.run.checks import check_before_training
from nli_dist.run.events import Callback, Event, RunFinished
from nli_dist.run.execute import OpenBackend, execute, is_finished
from nli_dist.run.folder import RunFolder
from nli_dist.run.plan import Plan
from nli_dist.tracking.registration import register
from nli_dist.tracking.runs import MlflowCallback

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class TrainResult(Result):
    """The result of `train`. A notebook displays it as the run's report, and its DataFrame has a row for each set."""

    output_dir: str
    """The run's folder. Any command that takes a model takes this."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""
    mlflow_run_id: str
    registered_version: int | None = None
    """The model's version in the registry, if `mlflow.register` is set."""

    def _page(self) -> Page:
        return page_of(RunFolder(Location.of(self.output_dir)), self.metrics)

    def _records(self) -> Iterator[Record]:
        return evaluation_records(self.metrics)


def train_tracked(
    plan: Plan,
    on_progress: OnProgress = ignore,
    *,
    backend: OpenBackend = open_backend,
    callbacks: tuple[Callback, ...] = (),
    parent_run_id: str | None = None,
    source_run: RunFolder | None = None,
) -> TrainResult:
    """Call `execute` with the usual callbacks after `callbacks`. `parent_run_id` is the MLflow run of a study."""
    folder, name, version = plan.folder, plan.config.mlflow.register_as, None
    if is_finished(folder):
        warn_of_other_precision(plan)
    elif source_run is None:
        check_before_training(plan)
    mlflow = MlflowCallback(folder, plan.config, plan.fingerprints, parent_run_id)

    def announce_upload(event: Event) -> None:
        if isinstance(event, RunFinished) and not mlflow.run.complete:
            on_progress(Progress("sending the run to MLflow"))

    def register_model(event: Event) -> None:
        nonlocal version
        if isinstance(event, RunFinished) and name:
            version = register(name, folder, mlflow.run, plan.config, plan.fingerprints)

    usual = ShowProgress(on_progress), LogNotices(), WritePage(folder), announce_upload, mlflow, register_model
    execute(plan, backend, (*callbacks, *usual), source_run=source_run)
    return TrainResult(str(folder.root), folder.metrics.read_json(), mlflow.run.run_id, version)


def warn_of_other_precision(plan: Plan) -> None:
    """Warn if a finished run was trained in another precision than the plan asks for."""
    wanted = plan.config.scale.precision
    trained = plan.folder.metrics.read_json().get("precision")  # runs of format 1 did not record it
    if trained and wanted not in ("auto", trained):
        logger.warning(
            "%s finished in %s, so scale.precision=%s changes nothing. To train in that, choose another output_dir.",
            plan.config.output_dir,
            trained,
            wanted,
        )
