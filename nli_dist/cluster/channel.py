"""How events travel from Ray Train's workers to the driver, and how a search's decisions travel back.

Workers call `ray.train.report`. Ray Train hands each report to a callback in its controller, which is another process,
so the callback passes it on through a queue, as Ray's own `TuneReportCallback` does. `report` returns nothing, so a
decision to stop needs a second queue.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
from ray.util.queue import Empty, Queue

from nli_dist.errors import RunError
from nli_dist.run.events import Event

DECISION_SECONDS = 120
_ANSWER_SECONDS = 20


def new_queue() -> Queue:
    """Return a queue that lives on this process's node, and ends with this process."""
    node = ray.get_runtime_context().get_node_id()
    return Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": node}})


class ForwardReports(ray.train.UserCallback):
    """Runs in Ray Train's controller, and puts the events of every worker's report in the driver's queue."""

    def __init__(self, events: Queue) -> None:
        self._events = events

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        with suppress(ray.exceptions.RayActorError):  # the driver has closed the queue, which the workers will notice
            self._events.put_nowait_batch([event for report in metrics for event in report["events"]])


@dataclass(frozen=True)
class RayChannel:
    """The `Channel` of a Ray Train worker."""

    events: Queue
    """The driver's queue for this group of workers. The driver closes it when it stops or replaces the group."""
    decisions: Queue | None = None
    """For a trial, the search's decisions, each as a step and whether to stop there."""

    # The controller takes one report at each of its health checks, and a worker that reports more often has to wait.
    seconds_between_reports = 2.0

    def report(self, events: Sequence[Event]) -> None:
        ray.train.report({"events": list(events)})

    def should_stop(self, step: int) -> bool | None:
        assert self.decisions is not None
        deadline = time.monotonic() + DECISION_SECONDS
        while time.monotonic() < deadline:
            self.check_open()
            with suppress(Empty, ray.exceptions.RayActorError):
                decided_step, stop = self.decisions.get(timeout=1)
                if decided_step == step:
                    return bool(stop)
        return None

    def is_preempted(self) -> bool:
        return ray.train.get_preemption_info() is not None

    def check_open(self) -> None:
        try:
            ray.get(self.events.actor.qsize.remote(), timeout=_ANSWER_SECONDS)
        except (ray.exceptions.GetTimeoutError, ray.exceptions.ActorUnavailableError):
            pass  # a queue that is only slow to answer is still open
        except ray.exceptions.RayError:
            raise RunError("This worker group was stopped, or replaced by another.") from None
