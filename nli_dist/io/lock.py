"""One command at a time in a folder. A dead command never blocks the next."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nli_dist.errors import InputError, RunError
from nli_dist.io.storage import Location, read_if_there

LOCK = ".lock"
LEASE_SECONDS = 15.0
_RENEW_SECONDS = 2.0


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold the folder. Gives a function that raises if the hold has been lost."""
    with _file_lock(folder) if folder.is_local else _lease(folder) as check:
        yield check


@contextmanager
def _file_lock(folder: Location) -> Iterator[Callable[[], None]]:
    """The kernel frees this lock when its process dies."""
    lock = filelock.FileLock(Path(folder.path) / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another command. Let it end, or choose another output_dir.") from None
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """S3 has no locks, so the holder keeps changing a file. One that stays the same for a lease's length is dead.

    Nobody compares clocks.
    """
    file = folder / LOCK
    mine = {"holder": uuid.uuid4().hex, "where": f"process {os.getpid()} on {socket.gethostname()}"}

    def refuse(other: dict[str, str]) -> InputError:
        return InputError(f"{folder} is in use by {other['where']}. Let it end, or choose another output_dir.")

    first = seen = read_if_there(file)
    deadline = time.monotonic() + LEASE_SECONDS
    while seen is not None and time.monotonic() < deadline:
        time.sleep(0.5)
        if (seen := read_if_there(file)) not in (None, first):
            raise refuse(seen)
    file.write_json(mine)
    time.sleep(1)  # of two commands that start together, the later write stands
    if (seen := file.read_json())["holder"] != mine["holder"]:
        raise refuse(seen)

    ended, lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(OSError):
                if (read_if_there(file) or mine)["holder"] != mine["holder"]:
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
