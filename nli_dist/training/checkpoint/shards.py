"""Write and read a checkpoint's tensors as safetensors: either one file, or one shard for each worker.

A shard has the worker's span of each flattened parameter, with the parameters' shapes as metadata. The first shard also
has the tensors that are not split, such as buffers.
"""

import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from nli_dist.io.storage import Location
from nli_dist.models.weights import save_tensors
from nli_dist.training.checkpoint.integrity import check_file, read_checked
from nli_dist.training.process_group import span

Checksums = dict[str, str]
"""The checksums of some files, by file name."""
_SHAPES = "shapes"


@dataclass(frozen=True)
class TensorShard:
    """The shard that one of `size` workers saves. `shapes` has the full shape of each tensor that is split."""

    tensors: Mapping[str, Tensor]
    shapes: Mapping[str, Sequence[int]]
    rank: int
    size: int


def write_tensors(folder: Location, stem: str, content: Mapping[str, Tensor] | TensorShard) -> Checksums:
    if not isinstance(content, TensorShard):
        name = f"{stem}.safetensors"
        return {name: save_tensors(folder / name, content)}
    name, shapes = f"{stem}.{content.rank}-of-{content.size}.safetensors", json.dumps(dict(content.shapes))
    return {name: save_tensors(folder / name, content.tensors, {_SHAPES: shapes})}


def files_of(stem: str, checksums: Mapping[str, str]) -> dict[str, str | None]:
    """Return the names and checksums of the files for `stem`, in order of rank. The first release kept no checksums."""
    files: dict[str, str | None] = {name: value for name, value in checksums.items() if name.startswith(f"{stem}.")}
    return files or {f"{stem}.safetensors": None}


class StoredTensors(Mapping[str, Tensor]):
    """Saved tensors, each of which is read on demand and not kept. A file is checked when it is first needed."""

    def __init__(self, folder: Location, files: Mapping[str, str | None]) -> None:
        self._files = [(folder / name, checksum) for name, checksum in files.items()]
        self._paths: dict[int, str] = {}
        with self._open(0) as first:
            self._names: dict[str, None] = dict.fromkeys(first.keys())
            self._shapes: dict[str, list[int]] = json.loads((first.metadata() or {}).get(_SHAPES, "{}"))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        if (shape := self._shapes.get(name)) is None:
            return self._mapped(0, name).clone()
        return self.part(name, slice(0, math.prod(shape))).view(shape)

    def part(self, name: str, wanted: slice) -> Tensor:
        """Return a span of the flattened tensor. Only the shards that overlap the span are read."""
        if name not in self._shapes:
            return self._mapped(0, name).flatten()[wanted].clone()
        pieces = []
        for rank in range(len(self._files)):
            held = span(math.prod(self._shapes[name]), rank, len(self._files))
            start, stop = max(wanted.start, held.start), min(wanted.stop, held.stop)
            if start < stop:
                pieces.append(self._mapped(rank, name)[start - held.start : stop - held.start])
        return torch.cat(pieces) if pieces else torch.empty(0)

    def _mapped(self, index: int, name: str) -> Tensor:
        """Return a memory-mapped tensor. The file is mapped anew each time, so its pages are freed with the tensor."""
        with self._open(index) as file:
            return file.get_tensor(name)

    def _open(self, index: int) -> Any:
        if index not in self._paths:
            file, checksum = self._files[index]
            if file.is_local:
                check_file(file, checksum)
                self._paths[index] = file.path
            else:
                copy = Path(self._downloads.name) / file.name
                copy.write_bytes(read_checked(file, checksum))
                self._paths[index] = str(copy)
        return safe_open(self._paths[index], "pt")

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()


def flat_part(tensors: Mapping[str, Tensor], name: str, wanted: slice) -> Tensor:
    """Return a span of a flattened tensor, without reading all of it if it is stored in shards."""
    return tensors.part(name, wanted) if isinstance(tensors, StoredTensors) else tensors[name].flatten()[wanted]
