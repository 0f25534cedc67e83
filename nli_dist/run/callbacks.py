"""The callbacks that show a run to its user. MLflow's is in `tracking/runs.py`, and Ray Tune's in `commands/tune/`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nli_dist.progress import OnProgress, Progress
from nli_dist.reports.page import Page
from nli_dist.run.events import Callback, Event, Notice, PhaseStarted, RunFinished, StepsTaken, Waiting
from nli_dist.run.folder import RunFolder

logger = logging.getLogger("nli_dist")


@dataclass
class ShowProgress:
    """Turns a run's events into calls of `on_progress`, which draws the progress bar."""

    on_progress: OnProgress

    def __call__(self, event: Event) -> None:
        if isinstance(event, PhaseStarted):
            self.on_progress(Progress(event.activity))
        elif isinstance(event, StepsTaken):
            self.on_progress(
                Progress(event.activity, event.step, event.total_steps, event.loss, event.pairs_per_second)
            )


@dataclass
class LogNotices:
    """Logs each notice once, although restarted workers repeat the notices of their checkpoint."""

    _logged: set[str] = field(default_factory=set)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice) and event.text not in self._logged:
            self._logged.add(event.text)
            logger.log(event.level, "%s", event.text)


@dataclass
class WritePage:
    """Writes a finished run's `report.html`, unless it has one."""

    folder: RunFolder

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunFinished) and not self.folder.report.exists():
            self.folder.report.write(page_of(self.folder, self.folder.metrics.read_json()).html())


def page_of(folder: RunFolder, metrics: Mapping[str, Any]) -> Page:
    """Return the page of a run with these scores. It has no curves if the folder is gone."""
    from nli_dist.reports.evaluation import run_page  # The first step need not wait for Matplotlib.

    return run_page(folder.root.name, metrics, folder.history.read(), folder.evaluations.read())


@dataclass
class ForwardProgress:
    """Passes the progress of an inner run, such as a teacher's, to the callbacks of the run that needs it.

    The inner run's scores and its start and end are not passed on, since they would be taken for the outer run's.
    """

    name: str
    outer: Callback

    def __call__(self, event: Event) -> None:
        if isinstance(event, PhaseStarted | StepsTaken):
            self.outer(replace(event, activity=f"{self.name}: {event.activity}"))
        elif isinstance(event, Notice | Waiting):
            self.outer(event)
