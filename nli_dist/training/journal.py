"""A worker's side of the run folder. Files are written by background threads, so that no step waits for a disk."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from nli_dist.errors import RunError
from nli_dist.training.folder import read_if_there
from nli_dist.training.group import Group
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.system import SystemSampler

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

    def search_says_stop(self, step: int) -> bool:
        """Wait for the search's answer to this step's evaluation."""
        while self._group.leads:
            self.check(wait=True)
            verdict = read_if_there(self._run.folder.verdict)
            if verdict and verdict["step"] >= step:
                return self._group.from_leader(verdict["stop"] and verdict["step"] == step)
            time.sleep(0.1)
        return self._group.from_leader(False)

    def _write(self, action: Callable[..., None], args: tuple[Any, ...]) -> None:
        if not (self._failed or self._replaced):
            self._failed = True
            action(*args)
            self._failed = False

    def _report(self) -> None:
        folder, sampler = self._run.folder, SystemSampler(self._group.device)
        while not self._closed.wait(_STATUS_SECONDS):
            with suppress(OSError):  # a lost status line is harmless; the writes that matter report their own errors
                if self._run.attempt and read_if_there(folder.attempt) != self._run.attempt:
                    self._replaced = True
                    return
                folder.status(self._group.rank).write_json(self.status | {"system": sampler.sample()})
