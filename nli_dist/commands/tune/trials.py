"""The driver's side of a search: it suggests trials, carries each out with `execute`, and keeps `trials.json`.

Each trial's `execute` runs in a thread of this process. Its backend prepares the data as usual, and then hands the
training to Ray Tune, which schedules it beside the other trials.
"""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta

import ray

from nli_dist.cluster.backend import RayBackend
from nli_dist.cluster.background import in_background
from nli_dist.cluster.channel import new_queue
from nli_dist.cluster.placement import runs_at_once
from nli_dist.cluster.supervision import FailureCount
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.commands.tune.scheduling import Assignment, drivers_on_head, run_search
from nli_dist.commands.tune.suggest import Trial, suggest
from nli_dist.config.schema import Config
from nli_dist.errors import NliDistError, RunError
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, time_left
from nli_dist.run.callbacks import LogNotices, ShowProgress
from nli_dist.run.events import Callback, Event, Notice
from nli_dist.run.execute import execute, prepare_run
from nli_dist.tracking.runs import MlflowCallback
from nli_dist.training.prepared import PreparedRun

logger = logging.getLogger("nli_dist")

_SECONDS_BETWEEN_UPDATES = 0.5
_SECONDS_TO_STOP = 10


def run_trials(
    plan: SearchPlan,
    trials: list[Trial],
    left: int,
    parent_run_id: str,
    on_progress: OnProgress,
    check_lock: Callable[[], None],
) -> None:
    """Carry out the `left` trials that have not ended. Their entries in `trials` are added or brought up to date."""
    search, settings = plan.search, plan.search.settings
    shared = replace(plan.reference_plan, folder=search.folder)
    prepare_run(shared, RayBackend.fitted_to(shared.config), ShowProgress(on_progress))
    is_explicit = settings.concurrency != "auto"
    wanted = left if settings.concurrency == "auto" else min(left, settings.concurrency)
    configs = [search.trial_config(params) for params in search.examples()]
    concurrency = runs_at_once(configs, wanted, is_explicit, drivers_on_head())
    ended = (search.trial_folder(trial.number) for trial in trials if trial.status != "running")
    curves = [[record[settings.objective] for record in folder.evaluations.read()] for folder in ended]
    source = Trials(plan, trials, concurrency, parent_run_id, on_progress, check_lock)
    try:
        run_search(source, settings, concurrency, curves)
    except BaseException as error:
        source.stop(error)
        raise


class _DriverLost(Exception):
    """The process in which Ray Tune ran a trial has died."""


@dataclass
class _RunningTrial:
    execution: Future[None] = field(init=False)
    """It ends when the trial's `execute` does."""
    inbox: queue.SimpleQueue[Event | BaseException | None] = field(default_factory=queue.SimpleQueue)
    """What Tune has to say to the trial's thread: the workers' events, and last None or the error that they ended with."""
    progress: Progress = field(default_factory=lambda: Progress("preparing"))
    began: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=round(time.monotonic() - self.began))


@dataclass(frozen=True, kw_only=True)
class _TuneBackend(RayBackend):
    """The backend of one trial. The trial's own workers are started by Tune, and those of its inner runs directly."""

    number: int
    folder: Location
    asks_scheduler: bool
    ready: queue.SimpleQueue[Assignment]
    inbox: queue.SimpleQueue[Event | BaseException | None]

    def train(self, run: PreparedRun, emit: Callback) -> None:
        if run.folder.root != self.folder:
            return super().train(run, emit)
        run = replace(run, searched=self.asks_scheduler, shipped=shipped_methods())
        failures = FailureCount(run)
        while True:
            try:
                return self._train_on_tune(run, emit)
            except _DriverLost:
                failures.add("The trial's driver failed. The search's logs/ray.log says why.")
                emit(Notice(f"The driver of trial {self.number} was lost. The trial goes on from its last checkpoint."))

    def _train_on_tune(self, run: PreparedRun, emit: Callback) -> None:
        decisions = new_queue()
        self.ready.put(Assignment(self.number, run, self.placement, self.concurrent_runs, decisions))
        try:
            while (message := self.inbox.get()) is not None:
                if isinstance(message, BaseException):
                    raise message
                emit(message)
        finally:
            if ray.is_initialized():
                ray.kill(decisions.actor)


class Trials:
    """The `Source` of trials for Ray Tune. Only one trial is prepared at a time, so that no cache entry is built twice."""

    def __init__(
        self,
        plan: SearchPlan,
        trials: list[Trial],
        concurrency: int,
        parent_run_id: str,
        on_progress: OnProgress,
        check_lock: Callable[[], None],
    ) -> None:
        self._plan, self._search, self._trials = plan, plan.search, trials
        self._concurrency, self._parent_run_id = concurrency, parent_run_id
        self._on_progress, self._check_lock = on_progress, check_lock
        self._interrupted = [trial for trial in trials if trial.status == "running"]
        self._running: dict[int, _RunningTrial] = {}
        self._ready = queue.SimpleQueue[Assignment]()
        self._with_tune: set[int] = set()
        self._log_notices = LogNotices()
        self._updated_at = 0.0
        self._durations: list[float] = []

    def next(self) -> Assignment | None:
        """Trials that a kill cut short come first, and go on from their checkpoints."""
        self.tick()  # while no trial is training, Tune does nothing but ask again
        if not self._ready.empty():
            assignment = self._ready.get()
            self._with_tune.add(assignment.number)
            return assignment
        if self._has_more and self._running.keys() <= self._with_tune:
            self._start(self._interrupted.pop(0) if self._interrupted else self._new_trial())
        return None

    @property
    def is_spent(self) -> bool:
        return not (self._has_more or self._running)

    def emit(self, number: int, event: Event) -> None:
        self._running[number].inbox.put(event)

    def ended(self, number: int, error: str | None) -> None:
        self._with_tune.remove(number)
        self._running[number].inbox.put(None if error is None else RunError(error))

    def lost(self, number: int) -> None:
        self._with_tune.remove(number)
        self._running[number].inbox.put(_DriverLost())

    def tick(self) -> None:
        self._check_lock()
        for number in [number for number, running in self._running.items() if running.execution.done()]:
            self._durations.append(time.monotonic() - self._running[number].began)
            self._record(self._trials[number], self._running.pop(number))
        if time.monotonic() - self._updated_at > _SECONDS_BETWEEN_UPDATES:
            self._updated_at = time.monotonic()
            ended = sum(trial.status != "running" for trial in self._trials)
            total = max(self._search.settings.budget, len(self._trials))
            parts = tuple(f"trial {n}: {running.progress}, {running.elapsed}" for n, running in self._running.items())
            ages = [self._updated_at - running.began for running in self._running.values()]
            left = time_left(self._durations, ages, total - ended, self._concurrency)
            activity = f"searching, {self._concurrency} at a time"
            self._on_progress(Progress(activity, ended, total, parts=parts, seconds_left=left))

    def stop(self, error: BaseException) -> None:
        """End the trials' threads with the error that ended the search, so that their MLflow runs say why."""
        for running in self._running.values():
            running.inbox.put(error)
        wait([self._running[number].execution for number in self._with_tune], _SECONDS_TO_STOP)

    @property
    def _has_more(self) -> bool:
        return bool(self._interrupted) or len(self._trials) < self._search.settings.budget

    def _new_trial(self) -> Trial:
        self._trials.append(Trial(number=len(self._trials), params=suggest(self._search.settings, self._trials)))
        self._save()
        return self._trials[-1]

    def _start(self, trial: Trial) -> None:
        running = self._running[trial.number] = _RunningTrial()

        @contextmanager
        def open_backend(config: Config, log: Location, emit: Callback) -> Iterator[_TuneBackend]:
            yield _TuneBackend(
                RayBackend.fitted_to(config, self._concurrency).placement,
                self._concurrency,
                number=trial.number,
                folder=self._search.trial_folder(trial.number).root,
                asks_scheduler=self._search.settings.scheduler == "asha",
                ready=self._ready,
                inbox=running.inbox,
            )

        def carry_out() -> None:
            plan = self._plan.trial(trial.number, trial.params)
            mlflow = MlflowCallback(plan.folder, plan.config, plan.fingerprints, self._parent_run_id, is_trial=True)
            show = ShowProgress(lambda progress: setattr(running, "progress", progress))
            execute(plan, open_backend, [show, self._log_notices, mlflow])

        running.execution = in_background(carry_out)

    def _record(self, trial: Trial, running: _RunningTrial) -> None:
        """Enter an ended trial's scores or its error in `trials.json`."""
        folder, objective = self._search.trial_folder(trial.number), self._search.settings.objective
        try:
            running.execution.result()
        except NliDistError as error:  # this includes values that are valid alone, but not together
            trial.status, trial.error = "failed", str(error)
            logger.warning("Trial %d failed, and the search goes on. %s", trial.number, error)
        else:
            metrics = folder.metrics.read_json()
            validation = metrics["sets"]["validation"]
            score = metrics["suites"]["validation"]["mean"] if objective == "suite" else validation[objective]
            trial.status = "stopped" if metrics["stopped"] == "search" else "finished"
            trial.score, trial.steps, trial.debias = score, metrics["steps"], metrics["debias"]
            trial.accuracy, trial.hard_accuracy = validation["accuracy"], validation["hard"]["accuracy"]
            outcome = f"{trial.status} at step {trial.steps:,} after {running.elapsed}"
            logger.info("Trial %d %s, with %s %.1f%%.", trial.number, outcome, objective, 100 * score)
        self._save()
        folder.checkpoints.delete()  # an ended trial is never resumed

    def _save(self) -> None:
        entries = [trial.model_dump() for trial in self._trials]
        (self._search.folder.root / "trials.json").write_json(entries, durable=True)
