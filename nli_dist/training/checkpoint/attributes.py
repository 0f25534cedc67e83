"""A method's plain attributes, such as a counter or a dict by row id, as a part of its checkpoint."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from nli_dist.methods.base import Method

_SETTINGS = ("options", "n_labels", "head_dropout")
_NUMPY: list[Any] = [
    *(np.ndarray, np.dtype, np.zeros(0).__reduce__()[0], np.float64().__reduce__()[0]),
    *(type(np.dtype(kind)) for kind in ("bool", "int32", "int64", "float32", "float64")),
]


class Attributes:
    """The attributes that the method's own code has set. Make it before DeepSpeed adds its own to the method."""

    def __init__(self, method: Method[Any]) -> None:
        self._own = vars(method)
        self._names = {name for name, value in self._own.items() if value is not None and not callable(value)}
        self._names -= {*vars(torch.nn.Module()), *_SETTINGS}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take in the attributes that are first given a value within the block."""
        before = {name for name, value in self._own.items() if value is not None}
        yield
        self._names |= {name for name, value in self._own.items() if value is not None} - before

    def save(self) -> tuple[bytes | None, list[str]]:
        """The attributes, if there are any, and the names of those that cannot be loaded without running code."""
        kept: dict[str, Any] = {}
        names = sorted(self._names & self._own.keys())
        for name in names:
            with suppress(Exception):  # pickling and torch's restricted loader raise errors of many kinds
                kept[name] = _load(_dump(self._own[name]), torch.device("cpu"))
        return _dump(kept) if kept else None, [name for name in names if name not in kept]

    def restore(self, content: bytes, device: torch.device) -> None:
        stored = _load(content, device)
        self._own.update(stored)
        self._names |= stored.keys()


def _dump(value: object) -> bytes:
    content = io.BytesIO()
    torch.save(value, content)
    return content.getvalue()


def _load(content: bytes, device: torch.device) -> Any:
    with torch.serialization.safe_globals(_NUMPY):
        return torch.load(io.BytesIO(content), map_location=device, weights_only=True)
