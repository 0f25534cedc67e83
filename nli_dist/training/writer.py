"""Writing a run's files in a background thread, so that no training step waits for a disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class BackgroundWriter:
    """Carries out writes in the order in which they were queued. After a write fails, it does no more.

    Args:
        enabled: Only the first worker writes the run's files. On the others, `write` does nothing.
        check_allowed: It is called before each write, and raises if this worker may no longer write.
    """

    def __init__(self, *, enabled: bool, check_allowed: Callable[[], None]) -> None:
        self._enabled, self._check_allowed = enabled, check_allowed
        self._thread = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()
        self._failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()

    def write(self, action: Callable[..., None], *args: Any) -> None:
        """Queue the call `action(*args)`."""
        if self._enabled:
            self._writes.append(self._thread.submit(self._write, action, args))

    def check(self, *, wait: bool = False) -> None:
        """Raise the error of a write that has failed. With `wait`, first let all the queued writes end."""
        while self._writes and (wait or self._writes[0].done()):
            self._writes.popleft().result()

    def _write(self, action: Callable[..., None], args: tuple[Any, ...]) -> None:
        if not self._failed:
            self._failed = True
            self._check_allowed()
            action(*args)
            self._failed = False
