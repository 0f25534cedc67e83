"""Save and restore a method's plain Python attributes, such as a counter or a dict by row id, with a checkpoint."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from nli_dist.methods.base import Method

_SETTINGS = ("options", "n_labels", "head_dropout")
_NUMPY_TYPES: list[Any] = [
    *(np.ndarray, np.dtype, np.zeros(0).__reduce__()[0], np.float64().__reduce__()[0]),
    *(type(np.dtype(kind)) for kind in ("bool", "int32", "int64", "float32", "float64")),
]


class MethodAttributes:
    """Tracks the attributes that a method's code has set. Create it before DeepSpeed adds attributes to the method."""

    def __init__(self, method: Method[Any]) -> None:
        self._attributes = vars(method)
        self._names = {name for name, value in self._attributes.items() if value is not None and not callable(value)}
        self._names -= {*vars(torch.nn.Module()), *_SETTINGS}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Also track the attributes that first get a value within this block."""
        before = {name for name, value in self._attributes.items() if value is not None}
        yield
        self._names |= {name for name, value in self._attributes.items() if value is not None} - before

    def save(self) -> tuple[bytes | None, list[str]]:
        """Return the serialised attributes, or None if there are none, and the names of those that cannot be loaded safely."""
        kept: dict[str, Any] = {}
        names = sorted(self._names & self._attributes.keys())
        for name in names:
            with suppress(Exception):  # Pickling and torch's restricted loader raise errors of many kinds.
                kept[name] = _load(_dump(self._attributes[name]), torch.device("cpu"))
        return _dump(kept) if kept else None, [name for name in names if name not in kept]

    def restore(self, content: bytes, device: torch.device) -> None:
        stored = _load(content, device)
        self._attributes.update(stored)
        self._names |= stored.keys()


def _dump(value: object) -> bytes:
    content = io.BytesIO()
    torch.save(value, content)
    return content.getvalue()


def _load(content: bytes, device: torch.device) -> Any:
    with torch.serialization.safe_globals(_NUMPY_TYPES):
        return torch.load(io.BytesIO(content), map_location=device, weights_only=True)
