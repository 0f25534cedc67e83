"""The driver's side of a search: hand out trials, mirror them to MLflow, and keep `trials.json`."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

from nli_dist.cluster.background import in_background
from nli_dist.cluster.board import Board
from nli_dist.cluster.placement import fit_or_explain
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.commands.tune.scheduling import Assignment
from nli_dist.commands.tune.suggest import Trial, suggest
from nli_dist.errors import InputError, RunError
from nli_dist.progress import OnProgress, Progress
from nli_dist.run.identity import record_run
from nli_dist.run.preparation import prepare_on_ray
from nli_dist.tracking.runs import Mirror

logger = logging.getLogger("nli_dist")

_LOOK_SECONDS = 0.5


@dataclass
class _Going:
    """A trial that is being prepared or trained."""

    began: float = field(default_factory=time.monotonic)
    following: ExitStack = field(default_factory=ExitStack)
    mirror: Mirror | None = None
    assignment: Assignment | None = None

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=round(time.monotonic() - self.began))


class Trials:
    """One trial at a time is prepared, in a thread, so that those that are training go on getting their verdicts."""

    def __init__(
        self,
        plan: SearchPlan,
        trials: list[Trial],
        concurrency: int,
        parent: str,
        on_progress: OnProgress,
        check_lock: Callable[[], None],
    ) -> None:
        self._plan, self._search, self._board = plan, plan.search, Board.of_this_job()
        self._trials, self._concurrency, self._parent = trials, concurrency, parent
        self._on_progress, self._check_lock = on_progress, check_lock
        self._unfinished = [trial for trial in trials if trial.status == "running"]
        self._going: dict[int, _Going] = {}
        self._preparing: tuple[int, Future[Assignment | None]] | None = None
        self._losses = Counter[int]()
        self._looked = 0.0

    def next(self) -> Assignment | None:
        """Trials that a kill cut short come first, and go on from their checkpoints."""
        if self._preparing is None:
            if self._has_more:
                trial = self._unfinished.pop(0) if self._unfinished else self._new_trial()
                going = self._going.setdefault(trial.number, _Going())
                self._preparing = trial.number, in_background(lambda: self._assign(trial, going))
            return None
        number, prepared = self._preparing
        if not prepared.done():
            self.tick()  # with no trial running, Tune does nothing but ask again
            return None
        self._preparing = None
        try:
            if assignment := prepared.result():
                return assignment
            self.ended(number, None)
        except InputError as error:  # values that are valid alone, but not together
            self.ended(number, str(error))
        return None

    @property
    def is_spent(self) -> bool:
        return not (self._has_more or self._going)

    def ended(self, number: int, error: str | None) -> None:
        trial, folder, going = self._trials[number], self._search.trial_folder(number), self._going.pop(number)
        if error is None:
            metrics, objective = folder.metrics.read_json(), self._search.settings.objective
            validation = metrics["sets"]["validation"]
            trial.status = "stopped" if metrics["stopped"] == "search" else "finished"
            trial.score, trial.steps, trial.debias = validation[objective], metrics["steps"], metrics["debias"]
            trial.accuracy, trial.hard_accuracy = validation["accuracy"], validation["hard"]["accuracy"]
            outcome = f"{trial.status} at step {trial.steps:,} after {going.elapsed}"
            logger.info("Trial %d %s, with %s %.1f%%.", number, outcome, objective, 100 * validation[objective])
        else:
            trial.status, trial.error = "failed", error
            logger.warning("Trial %d failed, and the search goes on. %s", number, error)
        self._save()
        going.following.close()
        if going.mirror and error is None:
            going.mirror.finish(patience=0)
        elif going.mirror:
            going.mirror.abandon(RunError(error))
        self._board.forget(folder)
        folder.checkpoints.delete()  # an ended trial is never resumed

    def lost(self, number: int) -> None:
        """The trial goes on from its last checkpoint, as it would after a lost worker."""
        assignment = self._going[number].assignment
        assert assignment is not None
        self._board.close(assignment.run.folder)
        self._losses[number] += 1
        if self._losses[number] > assignment.run.config.scale.max_failures:
            self.ended(number, "The trial's driver failed. The search's logs/ray.log says why.")
        else:
            logger.warning("The driver of trial %d was lost. The trial goes on from its last checkpoint.", number)
            self._unfinished.append(self._trials[number])

    def tick(self) -> None:
        self._check_lock()
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        ended, total = sum(trial.status != "running" for trial in self._trials), self._search.settings.budget
        states = tuple(f"trial {number}: {self._state(own)}, {own.elapsed}" for number, own in self._going.items())
        activity = f"searching, {self._concurrency} at a time"
        self._on_progress(Progress(activity, ended, max(total, len(self._trials)), parts=states))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        """Stop the trials that are still going, and tell their MLflow runs why."""
        for number, going in self._going.items():
            self._board.forget(self._search.trial_folder(number))
            going.following.__exit__(*error)

    @property
    def _has_more(self) -> bool:
        return bool(self._unfinished) or len(self._trials) < self._search.settings.budget

    def _new_trial(self) -> Trial:
        self._trials.append(Trial(number=len(self._trials), params=suggest(self._search.settings, self._trials)))
        self._save()
        return self._trials[-1]

    def _state(self, going: _Going) -> str:
        """What the trial is doing. Its workers' statuses also go to its mirror."""
        if going.assignment is None or going.mirror is None:
            return "preparing"
        run = going.assignment.run
        going.mirror.statuses = self._board.posts(run.folder).statuses
        status = going.mirror.statuses.get(0, {})
        return f"{status['phase']} {status['step']:,}/{run.schedule.steps:,}" if "step" in status else "starting"

    def _assign(self, trial: Trial, going: _Going) -> Assignment | None:
        """None for a trial that finished just before the search was killed, or its driver lost."""
        plan = self._plan.trial(trial.number, trial.params)
        if going.mirror is None:
            record_run(plan.folder, plan.config, plan.fingerprints, plan.run_format)
            going.mirror = Mirror(plan.folder, plan.config, plan.fingerprints, self._parent)
            going.mirror.try_sync()
            going.following.enter_context(going.mirror.following())
        if plan.folder.metrics.exists():
            return None
        settings, placement = self._search.settings, fit_or_explain(plan.config, self._concurrency)
        run = replace(prepare_on_ray(plan, placement), searched=settings.scheduler == "asha")
        going.assignment = Assignment(trial.number, run, placement, self._board, self._concurrency, settings.objective)
        return going.assignment

    def _save(self) -> None:
        (self._search.folder.root / "trials.json").write_json(
            [trial.model_dump() for trial in self._trials], durable=True
        )
