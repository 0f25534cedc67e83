"""The driver's side of a search: hand out trials, mirror them to MLflow, and keep `trials.json`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.commands.tune.scheduling import Assignment
from nli_dist.commands.tune.suggest import Trial, suggest
from nli_dist.errors import InputError, RunError
from nli_dist.progress import OnProgress, Progress
from nli_dist.runs.preparing import prepare_on_ray
from nli_dist.runtime.placement import fit_or_explain
from nli_dist.tracking.runs import Mirror
from nli_dist.training.identity import record_run

logger = logging.getLogger("nli_dist")


class Trials:
    def __init__(
        self,
        plan: SearchPlan,
        trials: list[Trial],
        concurrency: int,
        parent: str,
        on_progress: OnProgress,
        check_lock: Callable[[], None],
    ) -> None:
        self._plan, self._search = plan, plan.search
        self._trials, self._concurrency, self._parent = trials, concurrency, parent
        self._on_progress, self._check_lock = on_progress, check_lock
        self._unfinished = [trial for trial in trials if trial.status == "running"]
        self._running: dict[int, tuple[Mirror, ExitStack]] = {}

    def next(self) -> Assignment | None:
        """Trials that a kill cut short come first, and go on from their checkpoints."""
        while self._unfinished or len(self._trials) < self._search.settings.budget:
            if self._unfinished:
                trial = self._unfinished.pop(0)
            else:
                trial = Trial(number=len(self._trials), params=suggest(self._search.settings, self._trials))
                self._trials.append(trial)
                self._save()
            try:
                if assignment := self._assign(trial):
                    return assignment
                self.ended(trial.number, None)
            except InputError as error:  # values that are valid alone, but not together
                self.ended(trial.number, str(error))
        return None

    def ended(self, number: int, error: str | None) -> None:
        trial, folder = self._trials[number], self._search.trial_folder(number)
        if error is None:
            metrics = folder.metrics.read_json()
            validation = metrics["sets"]["validation"]
            trial.status = "stopped" if metrics["stopped"] == "search" else "finished"
            trial.score, trial.steps, trial.debias = (
                validation[self._search.settings.objective],
                metrics["steps"],
                metrics["debias"],
            )
            trial.accuracy, trial.hard_accuracy = validation["accuracy"], validation["hard"]["accuracy"]
        else:
            trial.status, trial.error = "failed", error
            logger.warning("Trial %d failed, and the search goes on. %s", number, error)
        self._save()
        if number in self._running:
            mirror, following = self._running.pop(number)
            following.close()
            if error is None:
                mirror.finish(patience=0)
            else:
                mirror.abandon(RunError(error))
        for leftover in (folder.live, folder.checkpoints):  # an ended trial is never resumed
            leftover.delete()

    def tick(self) -> None:
        self._check_lock()
        ended = sum(trial.status != "running" for trial in self._trials)
        self._on_progress(
            Progress(
                f"searching, {self._concurrency} at a time", ended, max(self._search.settings.budget, len(self._trials))
            )
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        """Stop the trials that are still going, and tell their MLflow runs why."""
        for number, (_, following) in self._running.items():
            self._search.trial_folder(number).attempt.delete()
            following.__exit__(*error)

    def _assign(self, trial: Trial) -> Assignment | None:
        """None for a trial that finished just before the search was killed."""
        plan, following = self._plan.trial(trial.number, trial.params), ExitStack()
        record_run(plan.folder, plan.config, plan.fingerprints, plan.words_version)
        mirror = Mirror(plan.folder, plan.config, plan.fingerprints, self._parent)
        mirror.try_sync()
        following.enter_context(mirror.following())
        self._running[trial.number] = mirror, following
        if plan.folder.metrics.exists():
            return None
        settings, placement = self._search.settings, fit_or_explain(plan.config, self._concurrency)
        run = replace(prepare_on_ray(plan, placement), searched=settings.scheduler == "asha")
        return Assignment(trial.number, run, placement, self._concurrency, settings.objective)

    def _save(self) -> None:
        (self._search.folder.root / "trials.json").write_json(
            [trial.model_dump() for trial in self._trials], durable=True
        )
