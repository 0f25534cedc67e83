"""Run a search's trials on Ray Tune. Each trial launches a Ray Train run of its own.

Tune never stops a trial itself: a killed trial would keep its workers' placement group. When ASHA says stop, the
trial's workers are told through a queue, and it ends as early stopping does, with its workers given back.
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from ray import tune
from ray.tune.schedulers import AsyncHyperBandScheduler, TrialScheduler
from ray.tune.search import ConcurrencyLimiter, Searcher
from ray.util.queue import Queue

from nli_dist.cluster.launch import launch
from nli_dist.cluster.placement import Placement, node_resources
from nli_dist.config.search import TuneSection
from nli_dist.environment import environment
from nli_dist.errors import NliDistError
from nli_dist.run.events import Evaluated, Event, Waiting
from nli_dist.training.prepared import PreparedRun

_HEAD = "node:__internal_head__"  # trials' drivers run there, since the autoscaler may remove any other node
_TRIAL_DRIVER_BYTES = 2e9  # and no CPU, so that drivers can never hold the cores that their workers wait for
_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@dataclass(frozen=True, repr=False)
class Assignment:
    """All that a trial's own driver needs, to train a run that is already prepared."""

    number: int
    run: PreparedRun
    placement: Placement
    concurrency: int
    decisions: Queue
    """The queue in which the scheduler tells the trial's workers whether to stop."""

    def __repr__(self) -> str:
        return str(self.number)


class Source(Protocol):
    """The driver's side of a search."""

    def next(self) -> Assignment | None:
        """The next trial to run, or None if none is ready. It never waits, since Tune would stand still meanwhile."""

    @property
    def is_spent(self) -> bool:
        """Whether every trial has ended."""

    def emit(self, number: int, event: Event) -> None:
        """Pass on an event that a trial has reported."""

    def ended(self, number: int, error: str | None) -> None:
        """The trial's workers have ended, with this error or with none."""

    def lost(self, number: int) -> None:
        """The trial's own driver has died."""

    def tick(self) -> None:
        """Show the progress. Tune calls this several times a second."""


def drivers_on_head() -> int:
    """How many trials' drivers the head's memory holds."""
    return int(_head_bytes() // _driver_bytes())


def _head_bytes() -> float:
    return next(node["memory"] for node in node_resources() if _HEAD in node)


def _driver_bytes() -> float:
    return min(_TRIAL_DRIVER_BYTES, _head_bytes() // 2)


def run_search(source: Source, settings: TuneSection, concurrency: int, curves: Iterable[Sequence[float]]) -> None:
    """`curves` are the evaluations of the trials that ended before a resume, for ASHA to compare new ones with."""
    scratch = tempfile.TemporaryDirectory(prefix="nli-tune-", ignore_cleanup_errors=True)
    tuner = tune.Tuner(
        tune.with_resources(_trial, {"memory": _driver_bytes(), _HEAD: 0.001}),
        tune_config=tune.TuneConfig(
            search_alg=ConcurrencyLimiter(_Searcher(source), concurrency),
            scheduler=_CooperativeAsha(settings, curves) if settings.scheduler == "asha" else None,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune", storage_path=scratch.name, verbose=0, callbacks=[_ForwardEvents(source)]
        ),
    )
    with scratch, environment(_QUIET | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrency)}):
        tuner.fit()


def _trial(config: dict[str, Assignment]) -> None:
    """Run in a trial's own driver: launch the workers, and report their events to Tune a batch at a time."""
    assignment, events = config["trial"], list[Event]()

    def emit(event: Event) -> None:
        if not isinstance(event, Waiting):
            events.append(event)
        elif events:
            tune.report({"events": events.copy()})
            events.clear()

    try:
        launch(assignment.run, assignment.placement, emit, assignment.concurrency, assignment.decisions)
        tune.report({"failure": ""})
    except NliDistError as error:
        tune.report({"failure": error.args[0]})  # Unlike `str(error)`, the driver can still word this for its reader.


class _Unsaved:
    """Tune pickles its own state, which is never restored: a search resumes from `trials.json`."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_source"}


class _Searcher(_Unsaved, Searcher):
    def __init__(self, source: Source) -> None:
        super().__init__(metric="score", mode="max")
        self._source = source
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        assignment = self._source.next()
        if assignment is None:
            return Searcher.FINISHED if self._source.is_spent else None
        self._numbers[trial_id] = assignment.number
        return {"trial": assignment}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and "failure" in result:
            self._source.ended(self._numbers.pop(trial_id), result["failure"] or None)
        else:
            self._source.lost(self._numbers.pop(trial_id))

    def save(self, checkpoint_path: str) -> None:
        pass


class _ForwardEvents(_Unsaved, tune.Callback):
    def __init__(self, source: Source) -> None:
        self._source = source

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._source.tick()

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        for event in result.get("events", ()):
            self._source.emit(trial.config["trial"].number, event)


class _CooperativeAsha(AsyncHyperBandScheduler):
    def __init__(self, settings: TuneSection, curves: Iterable[Sequence[float]]) -> None:
        super().__init__(
            time_attr="evaluation",
            metric="score",
            mode="max",
            max_t=10**6,
            grace_period=settings.grace_evaluations,
            reduction_factor=settings.reduction_factor,
            stop_last_trials=False,
        )
        self._objective = settings.objective
        self._decided: dict[int, dict[int, bool]] = {}
        for number, curve in enumerate(curves):
            earlier = SimpleNamespace(trial_id=f"earlier-{number}")
            self.on_trial_add(None, earlier)
            for evaluation, score in enumerate(curve, 1):
                super().on_trial_result(None, earlier, {"evaluation": evaluation, "score": score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        assignment: Assignment = trial.config["trial"]
        evaluated = [event.step for event in result.get("events", ()) if isinstance(event, Evaluated)]
        if evaluated:
            # The file also has the evaluations from before a resume, and a restarted worker repeats some.
            decided = self._decided.setdefault(assignment.number, {})
            for count, record in enumerate(assignment.run.folder.evaluations.read(), 1):
                if record["step"] not in decided:
                    scores = {"evaluation": count, "score": record[self._objective]}
                    decided[record["step"]] = (
                        super().on_trial_result(tune_controller, trial, scores) == TrialScheduler.STOP
                    )
            assignment.decisions.put((evaluated[-1], decided.get(evaluated[-1], False)))
        return TrialScheduler.CONTINUE
