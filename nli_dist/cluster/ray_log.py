"""The file `ray.log`, which takes Ray's output so that it stays out of the terminal."""

import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from nli_dist.addresses import redact_library_text
from nli_dist.io.storage import Location

_NOISE = "State API may be temporarily unavailable"  # Ray Train prints this every second if there is no dashboard
_LINES_PER_DAEMON_LOG = 100
_UPLOAD_SECONDS = 10
# The last line of a Python traceback, or a fatal error of Ray's C++ code without its time, place and preamble.
_CRASH = re.compile(r"^(?:\[[^]]* C \d+ \d+\] \S+ +(?:.*Check failed: )?|(?=[\w.]+Error: ))(.+)", re.MULTILINE)


class RayLog:
    """A text stream that hides secrets and never raises.

    Ray's threads may write to it after its file is closed, and a full disk must not end a run through its log.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            if text.strip() and _NOISE not in text:
                self._file.write(redact_library_text(text).rstrip("\n") + "\n")
        return len(text)

    def flush(self) -> None:
        pass  # the file is line-buffered

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def append_daemon_logs(self, folder: Path) -> str:
        """Copy the end of each log in a Ray session's log folder. Return the first crash that they report, or ""."""
        crash = ""
        # A raylet exits when one of its agents does, so an agent's log is nearer to the cause.
        for file in sorted(filter(Path.is_file, folder.glob("*")), key=lambda file: ("agent" not in file.name, file)):
            if text := file.read_text(errors="replace"):
                lines = text.splitlines()[-_LINES_PER_DAEMON_LOG:]
                self.write("\n".join([f"==> The end of Ray's {file.name} <==", *lines]))
                if not crash and (match := _CRASH.search(text)):
                    crash = f"{file.name} says: {redact_library_text(match[1])[:300]}"
        return crash


@contextmanager
def open_ray_log(log: Location | None) -> Iterator[RayLog]:
    """Append `sys.stdout`, `sys.stderr` and nli-dist's messages to `log` within the block.

    If `log` is None, those streams are left alone, and what is written to the returned stream is dropped.
    """
    if log is None:
        with Path(os.devnull).open("w") as file:
            yield RayLog(file)
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        path = Path(log.path) if log.is_local else Path(folder) / log.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not log.is_local:
            path.write_bytes(log.read() if log.exists() else b"")
            cleanup.enter_context(_uploading(path, log))
        file = path.open("a", buffering=1, encoding="utf-8")
        stream: Any = RayLog(file)
        logger, handler = logging.getLogger("nli_dist"), logging.StreamHandler(stream)
        if logger.hasHandlers():  # Otherwise the messages go to `sys.stderr`, and so reach the log anyway.
            logger.addHandler(handler)
        try:
            with redirect_stdout(stream), redirect_stderr(stream):
                yield stream
        finally:
            logger.removeHandler(handler)
            with suppress(OSError):
                file.close()


@contextmanager
def _uploading(path: Path, target: Location) -> Iterator[None]:
    """Copy a growing file to a bucket every few seconds, and at the end. Little is then lost if this machine vanishes."""
    ended = threading.Event()

    def upload() -> None:
        sent, is_last = 0, False
        while not is_last:
            is_last = ended.wait(_UPLOAD_SECONDS)
            if path.stat().st_size != sent:
                with suppress(OSError):
                    target.write(content := path.read_bytes())
                    sent = len(content)

    thread = threading.Thread(target=upload, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
