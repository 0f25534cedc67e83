"""What the pretend GPU has seen. Each finding says what happened, and on which line of the project's code."""

import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

faults = []
"""Operations that would fail on a real GPU, or would send its tensors to another process."""
waits = []
"""Operations that would make the host wait until the GPU has finished its work."""
uploads = []
"""Copies from the host to the GPU."""
debug = SimpleNamespace(warns_of_waits=False)

_OWN_FOLDER = Path(__file__).parent
_PROJECT = tuple(str(_OWN_FOLDER.parents[1] / folder) for folder in ("nli_dist", "benchmarks", "tests"))


def add(kind, what):
    frame = sys._getframe(1)
    while frame.f_back and not _is_in_project(frame.f_code.co_filename):
        frame = frame.f_back
    kind.append(f"{what}, at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
    if kind is waits and debug.warns_of_waits:
        warnings.warn(f"called a synchronizing CUDA operation: {kind[-1]}", stacklevel=2)


@contextmanager
def collected():
    """Yield an object that holds, once the block has ended, the findings that were made within it."""
    lists = {"faults": faults, "waits": waits, "uploads": uploads}
    before, found = {name: len(kind) for name, kind in lists.items()}, SimpleNamespace()
    try:
        yield found
    finally:
        vars(found).update({name: kind[before[name] :] for name, kind in lists.items()})


def _is_in_project(file):
    return file.startswith(_PROJECT) and not file.startswith(str(_OWN_FOLDER))
