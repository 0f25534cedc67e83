"""Stopping in good order when a worker's machine is about to be taken away, as spot machines are."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nli_dist.errors import RunError


class Preempted(RunError):
    """The workers were told of a pre-emption, and have saved a checkpoint and stopped."""


@contextmanager
def delayed_sigterm() -> Iterator[threading.Event]:
    """Within the block, SIGTERM only sets the yielded event. When the block ends, the signal has its usual effect.

    A second SIGTERM takes effect at once. Only the main thread can handle signals, so in any other this does nothing.
    """
    received, usual = threading.Event(), signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or usual in (None, signal.SIG_IGN):
        yield received
        return

    def note(*_: object) -> None:
        received.set()
        signal.signal(signal.SIGTERM, usual)

    signal.signal(signal.SIGTERM, note)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, usual)
        if received.is_set():
            signal.raise_signal(signal.SIGTERM)
