"""The rules by which the driver gives up on a run: after too many failures, or too long a time, without progress."""

import math
import time
from dataclasses import dataclass

from nli_dist.errors import RunError
from nli_dist.run.events import Callback, Event, Notice, PhaseStarted, StepsTaken
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.prepared import PreparedRun

_SHARE_BEFORE_WARNING = 1 / 6


class FailureCount:
    """Counts a run's failures. The count starts again whenever the run has saved a newer checkpoint."""

    def __init__(self, run: PreparedRun) -> None:
        self._checkpoints, self._allowed = Checkpoints(run.folder.checkpoints), run.config.scale.max_failures
        self._failures, self._saved_step = 0, 0

    def add(self, cause: str) -> str:
        """Count a failure, and return words such as "restart 1 of 3". Raise a `RunError` if no restart is left."""
        if (step := max(self._checkpoints.steps(), default=0)) > self._saved_step:
            self._failures, self._saved_step = 0, step
        self._failures += 1
        if self._failures > self._allowed:
            times = f" {self._failures} times with no new checkpoint in between" if self._allowed else ""
            raise RunError(f"Training failed{times} (scale.max_failures={self._allowed}). The last cause: {cause}")
        return f"restart {self._failures} of {self._allowed}"


@dataclass
class StallWatch:
    """A callback that warns when the workers make no step, and ends the run after `limit` seconds of that.

    Time spent on validating and on the final scores does not count, since a large set may take hours.
    """

    limit: float
    emit: Callback
    _since: float = math.inf
    _step: int = 0
    _has_warned: bool = False

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, StepsTaken):
            self._since, self._step, self._has_warned = now if event.goes_on else math.inf, event.step, False
        elif isinstance(event, PhaseStarted):
            self._since = now
        elif (waited := now - self._since) > self.limit * _SHARE_BEFORE_WARNING:
            after = f" after step {self._step}" if self._step else ""
            problem = f"The workers have made no step for {waited:.0f} seconds{after}."
            if waited > self.limit:
                raise RunError(f"{problem} A node may be cut off. If steps are that slow, raise scale.stall_seconds.")
            if not self._has_warned:
                self._has_warned = True
                self.emit(Notice(f"{problem} The run gives up after scale.stall_seconds={self.limit:g}."))
