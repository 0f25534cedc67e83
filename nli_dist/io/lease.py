"""A lock on a folder in a bucket, which has no locks of its own.

The holder keeps rewriting a file. If the file stays the same for `LEASE_SECONDS`, its holder is taken to be dead. This
does not need the machines' clocks to agree. Each write names the version that it replaces, and the store refuses it if
the file has changed since. So only one command can take the lease, and a late request cannot take it back.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from nli_dist.errors import InputError, RunError, check_version
from nli_dist.io.storage import Location

FORMAT_VERSION = 1
LEASE_SECONDS = 15.0
RENEW_SECONDS = 2.0
GIVE_UP_SECONDS = 300.0
"""A holder that cannot renew its lease pauses, and stops after this long."""
_TRUSTED_SHARE = 2 / 3  # The holder pauses well before anyone else may take over.
_RENEWALS_AT_ONCE = 8


@contextmanager
def leased(file: Location) -> Iterator[Callable[[], None]]:
    """Hold the lease in `file` for a `with` block. The block's value is `Lease.check`."""
    lease = Lease(file)
    lease.acquire()
    try:
        yield lease.check
    finally:
        lease.release()


class _Seen(NamedTuple):
    """The lease's file, as it was read. It has no version if it is missing."""

    content: dict[str, Any]
    version: object | None

    @property
    def is_free(self) -> bool:
        return self.version is None or bool(self.content.get("released"))


class Lease:
    """One command's claim on a folder."""

    def __init__(self, file: Location) -> None:
        self._file, self._folder = file, file.uri.rpartition("/")[0]
        self._holder = uuid.uuid4().hex
        self._renewed_at = (0.0, 0.0)
        """The time at which the latest successful write was sent, by both of `_clocks`."""
        self._ended, self._lost = threading.Event(), threading.Event()

    def acquire(self) -> None:
        """Take the lease and keep renewing it. Raise `InputError` if a live command holds it."""
        first = seen = self._read()
        check_version(first.content.get("format_version", 1), FORMAT_VERSION, str(self._file))
        deadline = time.monotonic() + LEASE_SECONDS
        while not seen.is_free and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            if (seen := self._read()) != first and not seen.is_free:
                raise self._refusal(seen)
        if not self._replace(seen):
            raise self._refusal(self._read())
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    def check(self) -> None:
        """Return only when no other command can have the folder. Raise `RunError` if one has taken it.

        If the lease has not been renewed lately, this waits until a renewal shows who has it.
        """
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while not self._lost.is_set():
            age = max(now - then for now, then in zip(_clocks(), self._renewed_at, strict=True))
            if age < _TRUSTED_SHARE * LEASE_SECONDS:
                return
            if time.monotonic() > deadline:
                raise RunError(f"The lock on {self._folder} could not be renewed for {GIVE_UP_SECONDS:.0f} seconds.")
            self._lost.wait(0.05)
        raise RunError(f"Another command took over {self._folder} while this one could not reach it.")

    def release(self) -> None:
        """Mark the lease as free. The file stays, because a deletion cannot name the version that it removes."""

        def mark() -> None:
            with suppress(OSError):
                for _ in range(_RENEWALS_AT_ONCE + 1):  # A renewal that is under way may land in between.
                    seen = self._read()
                    if seen.content.get("holder") != self._holder or self._replace(seen, released=True):
                        return

        self._ended.set()
        marking = threading.Thread(target=mark, daemon=True)
        marking.start()
        marking.join(LEASE_SECONDS)  # By then the lease has run out anyway.

    def _keep_renewing(self) -> None:
        """Start each renewal on time in a thread of its own, so that one slow request does not cost the lease."""
        renewals: list[threading.Thread] = []
        while not (self._ended.wait(RENEW_SECONDS) or self._lost.is_set()):
            renewals = [renewal for renewal in renewals if renewal.is_alive()]
            if len(renewals) < _RENEWALS_AT_ONCE:
                renewals.append(threading.Thread(target=self._renew, daemon=True))
                renewals[-1].start()

    def _renew(self) -> None:
        with suppress(OSError):
            seen = self._read()
            if seen.version is not None and seen.content.get("holder") != self._holder:
                self._lost.set()
            elif not (self._ended.is_set() or self._lost.is_set()):
                self._replace(seen)  # If this is refused, the next renewal sees who wrote first.

    def _read(self) -> _Seen:
        try:
            stored, version = self._file.read_version()
        except FileNotFoundError:
            return _Seen({}, None)
        with suppress(ValueError):
            if isinstance(content := json.loads(stored), dict):
                return _Seen(content, version)
        return _Seen({}, version)  # A damaged file runs out like any other.

    def _replace(self, seen: _Seen, *, released: bool = False) -> bool:
        content = {
            "format_version": FORMAT_VERSION,
            "holder": self._holder,
            "where": f"process {os.getpid()} on {socket.gethostname()}",
            "renewal": uuid.uuid4().hex,
            "released": released,
        }
        sent_at = _clocks()
        if written := self._file.write_if(json.dumps(content).encode(), seen.version):
            self._renewed_at = max(self._renewed_at, sent_at)
        return written

    def _refusal(self, seen: _Seen) -> InputError:
        holder = seen.content.get("where", "another command")
        return InputError(f"{self._folder} is in use by {holder}. Wait for it to finish, or choose another output_dir.")


def _clocks() -> tuple[float, float]:
    """Read two clocks. The first stands still while a laptop sleeps, and the second may be set back."""
    return time.monotonic(), time.time()
