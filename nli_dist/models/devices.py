"""The device that a model is loaded on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_cpu_only = ContextVar("cpu_only", default=False)


def default_device() -> torch.device:
    """Return the GPU if this process has one, unless this is called within `loading_on_cpu`."""
    return torch.device("cuda" if not _cpu_only.get() and torch.cuda.is_available() else "cpu")


@contextmanager
def loading_on_cpu(wanted: bool = True) -> Iterator[None]:
    """Load models on the CPU within the block, so that this process takes no memory on a GPU that workers need."""
    token = _cpu_only.set(wanted or _cpu_only.get())
    try:
        yield
    finally:
        _cpu_only.reset(token)
