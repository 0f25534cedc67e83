"""Change environment variables and other settings of the whole process temporarily."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps

Change = Callable[[], AbstractContextManager[None]]


def shared_by_threads(change: Change) -> Change:
    """Decorate a context manager that changes a setting of the whole process, so that its blocks may overlap in threads.

    The first thread to enter makes the change, and the last to leave undoes it. Otherwise one thread would undo it while
    another still needs it, and the other would then restore the changed value for good.
    """
    lock, undo, blocks = threading.Lock(), ExitStack(), 0

    @wraps(change)
    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal blocks
        with lock:
            if not blocks:
                undo.enter_context(change())
            blocks += 1
        try:
            yield
        finally:
            with lock:
                blocks -= 1
                if not blocks:
                    undo.close()

    return shared


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables inside a `with` block, and restore their earlier values after it."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
