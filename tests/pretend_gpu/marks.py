"""Where a tensor pretends to be. The mark is on its storage, so that all views of the same memory share it."""

import enum
import threading
from types import SimpleNamespace

import torch

from tests.pretend_gpu import findings


class Place(enum.Enum):
    HOST = enum.auto()
    GPU = enum.auto()
    UNKNOWN = enum.auto()
    """C++ code made the tensor with another tensor's options, where the marks cannot be followed. It fits either place."""


class _Selection(threading.local):
    index = 0
    """The GPU that "cuda" stands for. As in CUDA, every new thread starts with the first."""


own = SimpleNamespace(device=None)
selected = _Selection()


def place_of(tensor):
    return getattr(tensor.untyped_storage(), "place", Place.HOST) if _has_memory(tensor) else Place.HOST


def put(tensor, place):
    if _has_memory(tensor):
        tensor.untyped_storage().place = place
    return tensor


def place_named(device):
    """Return the place that a `device` argument stands for. Naming another worker's GPU is a fault."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return Place.HOST
    if (index := selected.index if device.index is None else device.index) != own.device.index:
        findings.add(findings.faults, f"GPU {index} is used by the worker of GPU {own.device.index}")
    return Place.GPU


def _has_memory(tensor):
    return tensor.layout == torch.strided and not tensor.is_meta
