"""Run `nli-dist` as a user does, and note when things happen and what each process holds."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_ROLES = {"RayTrainWorker": "worker", "MapBatches": "data task", "ray::_Copy": "model copy"}
_SAMPLE_SECONDS = 2  # looking through the processes takes time from the run that is measured


@dataclass
class Watched:
    seconds: float = 0.0
    announced: dict[str, float] = field(default_factory=dict)
    """When each line of progress first came."""
    megabytes: dict[str, float] = field(default_factory=dict)
    """The peak resident memory of the driver, and of the largest process in each of Ray's roles."""
    worker_peaks: dict[int, float] = field(default_factory=dict)
    """By process id, each training worker's peak in megabytes."""

    def when(self, beginning: str) -> float:
        return min(moment for line, moment in self.announced.items() if line.startswith(beginning))


def watch(arguments: Sequence[object], folder: Path, module: str = "nli_dist") -> Watched:
    """Run a module as a program, with `folder`'s own cache and MLflow."""
    own = {"NLI_DIST_CACHE": str(folder / "cache"), "MLFLOW_TRACKING_URI": "", "RAY_ADDRESS": ""}
    own["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    began, seen = time.monotonic(), Watched()
    process = subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=folder,
        env=os.environ | own,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )

    def listen() -> None:
        for line in process.stderr or ():
            seen.announced.setdefault(line, time.monotonic() - began)

    listener = threading.Thread(target=listen)
    listener.start()
    driver = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            for each in (driver, *driver.children(recursive=True)):
                title = " ".join(each.cmdline()[:1])
                role = "driver" if each == driver else next((r for mark, r in _ROLES.items() if mark in title), None)
                if role:
                    seen.megabytes[role] = max(seen.megabytes.get(role, 0), peak := _peak(each))
                    if role == "worker":
                        seen.worker_peaks[each.pid] = max(seen.worker_peaks.get(each.pid, 0), peak)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SAMPLE_SECONDS)
    seen.seconds = time.monotonic() - began
    listener.join()
    if process.returncode:
        sys.exit(f"{module} {arguments[0]} failed:\n{''.join(seen.announced)}")
    return seen


def _peak(process: psutil.Process) -> float:
    """In megabytes. Linux keeps the highest that there has been, so a peak between two looks is not missed."""
    status = Path(f"/proc/{process.pid}/status")
    kept = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return (1024 * int(kept[1]) if kept else process.memory_info().rss) / 1e6


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print("", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), sep="\n", flush=True)
