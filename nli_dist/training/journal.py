"""What a worker writes to the run's folder and tells its command. Threads do both, so that no step waits for them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from nli_dist.errors import RunError
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.system import SystemSampler

VERDICT_SECONDS = 120
_STATUS_SECONDS = 1.0


class Journal:
    def __init__(self, run: PreparedRun, group: Group) -> None:
        self.status: dict[str, Any] = {"phase": "starting"}
        """Shown to the driver every second."""
        self._run, self._group = run, group
        self._writer = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()
        self._failed = False
        self._replaced = False
        self._closed = threading.Event()
        self._reporter = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> Self:
        self._reporter.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._reporter.join()
        self._writer.shutdown()

    def write(self, action: Callable[..., None], *args: Any) -> None:
        """On the leader, queue a write. Writes keep their order, and none follows one that failed."""
        if self._group.leads:
            self._writes.append(self._writer.submit(self._write, action, args))

    def check(self, *, wait: bool = False) -> None:
        """Raise a write's failure, if there was one. With `wait`, let the queue empty first."""
        while self._writes and (wait or self._writes[0].done()):
            self._writes.popleft().result()
        if self._replaced:
            raise RunError("This worker group was stopped, or replaced by another.")

    def search_says_stop(self) -> bool | None:
        """The search's answer to the latest evaluation, or None if it gave none in time."""
        line, verdict = self._run.line, None
        if self._group.leads and line:
            self.check(wait=True)
            evaluations, deadline = self._run.folder.evaluations.read(), time.monotonic() + VERDICT_SECONDS
            while (verdict := line.verdict(evaluations)) is None and time.monotonic() < deadline:
                self.check()
                time.sleep(0.1)
        return self._group.from_leader(verdict)

    def _write(self, action: Callable[..., None], args: tuple[Any, ...]) -> None:
        if not (self._failed or self._replaced):
            self._failed = True
            action(*args)
            self._failed = False

    def _report(self) -> None:
        line, sampler = self._run.line, SystemSampler(self._group.device)
        while line and not self._replaced and not self._closed.wait(_STATUS_SECONDS):
            self._replaced = not line.report(self._group.rank, self.status | {"system": sampler.sample()})
