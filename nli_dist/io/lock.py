"""A lock that lets one command at a time write in a folder. A command that has died never blocks the next one."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from nli_dist.errors import InputError, RunError
from nli_dist.io.storage import Location

LOCK = ".lock"
LEASE_SECONDS = 15.0
_RENEW_SECONDS = 2.0


def locked(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Lock the folder for a `with` block, whose value is a function that raises if the lock has been lost."""
    return _file_lock(folder) if folder.is_local else _lease(folder)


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


@contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Lock a folder on S3, which has no locks, with a lease.

    The holder keeps rewriting a file. If the file stays the same for `LEASE_SECONDS`, its holder is taken to be dead.
    This does not need the machines' clocks to agree.
    """
    file = folder / LOCK
    mine = {"holder": uuid.uuid4().hex, "where": f"process {os.getpid()} on {socket.gethostname()}"}

    def read_lease() -> Any:
        with suppress(FileNotFoundError):
            return file.read_json()
        return None

    def refuse(other: dict[str, str]) -> InputError:
        return InputError(
            f"{folder} is in use by {other['where']}. Wait for it to finish, or choose another output_dir."
        )

    first = seen = read_lease()
    deadline = time.monotonic() + LEASE_SECONDS
    while seen is not None and time.monotonic() < deadline:
        time.sleep(0.5)
        if (seen := read_lease()) not in (None, first):
            raise refuse(seen)
    file.write_json(mine)
    time.sleep(1)  # If two commands start together, the one that writes last wins.
    if (seen := file.read_json())["holder"] != mine["holder"]:
        raise refuse(seen)

    ended, lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(OSError):
                if (read_lease() or mine)["holder"] != mine["holder"]:
                    lost.set()
                    return
                file.write_json(mine | {"renewal": uuid.uuid4().hex})

    def check() -> None:
        if lost.is_set():
            raise RunError(f"Another command took over {folder} while this one could not reach it.")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        ended.set()
        renewer.join()
        if not lost.is_set():
            with suppress(OSError):
                file.delete()
