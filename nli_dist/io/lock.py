"""A lock that lets one command at a time write in a folder. A command that has died never blocks the next one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import filelock

from nli_dist.errors import InputError
from nli_dist.io.lease import leased
from nli_dist.io.storage import Location

LOCK = ".lock"


def locked(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Lock the folder for a `with` block.

    The block's value is a function that raises if the lock has been lost, and waits while that is in doubt.
    """
    return _file_lock(folder) if folder.is_local else leased(folder / LOCK)


@contextmanager
def _file_lock(folder: Location) -> Iterator[Callable[[], None]]:
    """Lock a local folder. The kernel frees this lock when its process dies."""
    lock = filelock.FileLock(Path(folder.path) / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{folder} is in use by another command. Wait for it to finish, or choose another output_dir."
        ) from None
    try:
        yield lambda: None
    finally:
        lock.release()
