"""A worker's side of a run's stream of events."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nli_dist.run.events import Evaluated, Event, Notice, ResourcesSampled, StepLogged
from nli_dist.run.folder import RunFolder
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from nli_dist.training.system import SystemSampler
from nli_dist.training.writer import BackgroundWriter

_SECONDS_BETWEEN_SAMPLES = 5.0


class Channel(Protocol):
    """A worker's link to the process that runs the callbacks. Each backend has its own kind."""

    @property
    def seconds_between_reports(self) -> float:
        """How often a worker can report without slowing its training."""

    def report(self, events: Sequence[Event]) -> None:
        """Send events to the callbacks. Every worker must call this equally often, since they wait for each other."""

    def should_stop(self, step: int) -> bool | None:
        """Wait for a search to decide whether the run stops after its evaluation at this step. None is no answer."""

    def is_preempted(self) -> bool:
        """Return whether a worker's machine is about to be taken away. Every worker must call this equally often."""

    def check_open(self) -> None:
        """Raise a `RunError` if this worker has been stopped or replaced, and so must write nothing more."""


@dataclass(frozen=True)
class WriteHistory:
    """The callback that writes `history.jsonl` and `evaluations.jsonl`.

    It runs in the first worker and not in the driver, so that a step's lines are always written before its checkpoint.
    """

    folder: RunFolder
    writer: BackgroundWriter

    def __call__(self, event: Event) -> None:
        if isinstance(event, StepLogged):
            self.writer.write(self.folder.history.append, [{"step": event.step, **event.values}])
        elif isinstance(event, Evaluated):
            self.writer.write(self.folder.evaluations.append, [{"step": event.step, **event.scores}])


class Reporter:
    """Collects a worker's events, and reports them a few at a time. Every worker must make the same calls."""

    def __init__(self, channel: Channel, group: Group, write_history: WriteHistory) -> None:
        self._channel, self._group, self._write_history = channel, group, write_history
        self._sampler = SystemSampler(group.device)
        self._pending: list[Event] = []
        self._notices_sent = 0
        self._reported_at, self._sampled_at = 0.0, 0.0
        self._reported_step = self._next_step = 0
        self.sigterm = threading.Event()
        """It is set when this process has received SIGTERM, which counts as a notice of pre-emption."""
        self.is_preempted = False
        """Whether the run must save and stop, as the workers agreed at the last report."""
        self.clock = 0.0
        """The first worker's time at the last report, in seconds. It lets all workers decide alike by the time."""

    def emit(self, event: Event) -> None:
        """Add an event to the next report. All workers have the same events, so only the first one's are kept."""
        if self._group.leads:
            self._write_history(event)
            self._pending.append(event)

    def is_due(self, step: int) -> bool:
        """Return whether to report after this step. The workers agree on that without a further exchange."""
        return step >= self._next_step

    def is_idle(self) -> bool:
        """Return whether the last report was long enough ago for another to be made without waiting."""
        return self._group.from_leader(time.monotonic() - self._reported_at > self._channel.seconds_between_reports / 2)

    def report(self, state: State, *events: Event) -> None:
        """Report the pending events, the run's new notices and `events`, and agree on the step of the next report."""
        for event in (*map(Notice, state.notices[self._notices_sent :]), *events):
            self.emit(event)
        self._notices_sent, now = len(state.notices), time.monotonic()
        if now - self._sampled_at > _SECONDS_BETWEEN_SAMPLES:
            self._pending.append(ResourcesSampled(self._group.rank, state.step, self._sampler.sample()))
            self._sampled_at = now
        steps_per_second = (state.step - self._reported_step) / (now - self._reported_at) if self._reported_step else 0
        gap = max(1, round(steps_per_second * self._channel.seconds_between_reports))
        if self._group.leads:
            self._channel.check_open()
        self._channel.report(self._pending)
        self._pending, is_preempted = [], self._channel.is_preempted() or self.sigterm.is_set()
        self._next_step, self.is_preempted, self.clock = self._group.from_leader((state.step + gap, is_preempted, now))
        self._reported_step, self._reported_at = state.step, time.monotonic()

    def search_says_stop(self, step: int) -> bool | None:
        """Return a search's decision on the evaluation that was just reported, or None if it gave none in time."""
        return self._group.from_leader(self._channel.should_stop(step) if self._group.leads else None)
