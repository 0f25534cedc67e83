"""Tables that are already in memory: a DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts."""

import hashlib
import json
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError, first_line
from nli_dist.io.readers.columns import USUAL_NAMES, plain
from nli_dist.io.readers.formats import columnar, objects
from nli_dist.io.readers.formats.base import CHUNK_ROWS, Chunk, File
from nli_dist.io.readers.values import plain_value

_SET_KEYS = frozenset(["path", "repeat", *ReadOptions.model_fields])


class MemoryTable(ABC):
    """A table in memory. It is read in place, and never changed."""

    suffix: str
    """The suffix for the file that `write` makes."""

    def __init__(self, data: Any, kind: str) -> None:
        self._data = data
        self.kind = kind
        """The table's name in messages, such as "DataFrame"."""

    @staticmethod
    def of(data: object) -> "MemoryTable | None":
        """Wrap `data` if it is a table, and return None otherwise. This imports neither pandas nor `datasets`."""

        def is_a(module: str, name: str) -> bool:
            return isinstance(data, getattr(sys.modules.get(module), name, ()))

        if is_a("pandas", "DataFrame"):
            return _Frame(data, "DataFrame")
        if is_a("datasets", "Dataset"):
            return _Dataset(data, "Dataset")
        if isinstance(data, pa.Table | pa.RecordBatch):
            return _Arrow(pa.table(data) if isinstance(data, pa.RecordBatch) else data, "table")
        if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
            names_sets = "path" in data[0] and _SET_KEYS.issuperset(data[0])  # This is a recipe's list of sets.
            return None if names_sets else _Dicts(data, "list")
        return None

    @abstractmethod
    def read(self, file: File) -> Iterator[Chunk]: ...

    @abstractmethod
    def write(self, stream: BinaryIO) -> None:
        """Write the table as a file that gives the same rows when it is read."""

    @abstractmethod
    def _content(self) -> Iterator[bytes | pa.Buffer]: ...

    def fingerprint(self) -> str:
        whole = hashlib.sha256()
        for part in self._content():
            whole.update(part)
        return whole.hexdigest()


class _Dicts(MemoryTable):
    suffix = ".jsonl"

    def read(self, file: File) -> Iterator[Chunk]:
        return objects.read(file, lambda _: enumerate(self._rows(), 1))

    def write(self, stream: BinaryIO) -> None:
        stream.writelines(_line(row, _WRITTEN) for row in self._rows())

    def _content(self) -> Iterator[bytes]:
        return (_line(row, _HASHED) for row in self._rows())

    def _rows(self) -> Iterator[Any]:
        return iter(self._data)


class _Frame(_Dicts):
    def _rows(self) -> Iterator[dict[str, Any]]:
        frame, index = self._data, self._data.index
        names = [
            ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns
        ]
        levels = {str(name): i for i, name in enumerate(index.names) if name is not None and str(name) not in names}
        has_id = not set(map(plain, USUAL_NAMES["id"])).isdisjoint(map(plain, [*names, *levels]))
        if index.name is not None and index.is_unique and not has_id:
            levels["id"] = 0
        keys = [*_distinct(names), *levels]
        for start in range(0, len(frame), CHUNK_ROWS):
            part = frame.iloc[start : start + CHUNK_ROWS]
            columns = [values for _, values in part.items()] + [part.index.get_level_values(i) for i in levels.values()]
            for row in zip(*(values.astype(object).tolist() for values in columns), strict=True):
                yield dict(zip(keys, row, strict=True))


class _Arrow(MemoryTable):
    suffix = ".parquet"

    def read(self, file: File) -> Iterator[Chunk]:
        fields = columnar.locate(file, self._schema)
        names = list(dict.fromkeys(field[0] for field in fields.values()))
        return columnar.chunks(file, self._schema, fields, self._parts(names))

    def write(self, stream: BinaryIO) -> None:
        try:
            with pq.ParquetWriter(stream, self._schema) as writer:
                for part in self._parts():
                    writer.write_table(pa.Table.from_arrays(part.columns, schema=self._schema))
        except pa.ArrowException as error:
            raise InputError(f"The {self.kind} cannot be saved as Parquet: {first_line(error)}") from None

    def _content(self) -> Iterator[bytes | pa.Buffer]:
        yield self._schema.serialize()
        for part in self._parts():
            for values in part.columns:
                yield _serialise(values)

    @property
    def _schema(self) -> pa.Schema:
        return self._data.schema

    def _parts(self, names: list[str] | None = None) -> Iterator[pa.Table]:
        table = self._data.select(names) if names else self._data
        return (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))


class _Dataset(_Arrow):
    @property
    def _schema(self) -> pa.Schema:
        return self._data.features.arrow_schema  # This includes the names of each ClassLabel.

    def _parts(self, names: list[str] | None = None) -> Iterator[pa.Table]:
        # `.data` would ignore shuffle, select and filter, which only store the indices of the chosen rows.
        return self._data.with_format("arrow", columns=names).iter(1024)


def _distinct(names: list[str]) -> list[str]:
    """Add its position to each column name that is repeated, so that such columns are never confused."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (column {i})" for i, name in enumerate(names, 1)]


def _serialise(values: pa.ChunkedArray) -> pa.Buffer:
    """Serialise a column to bytes that do not depend on how its table is split into chunks."""
    table, sink = pa.table({"values": values}).combine_chunks(), pa.BufferOutputStream()
    if not (pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type)):
        table = table.take(np.arange(len(table)))  # A slice would include bytes of neighbouring rows.
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _digest(value: Any) -> Any:
    """Return what represents a value in a fingerprint. Numeric arrays are hashed, as they are slow to write as JSON."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return plain_value(value)


_WRITTEN = json.JSONEncoder(default=plain_value)
_HASHED = json.JSONEncoder(default=_digest)


def _line(row: Any, encoder: json.JSONEncoder) -> bytes:
    try:
        text = encoder.encode(row)
    except (TypeError, ValueError, RecursionError):  # A key is not text, or a value contains itself.
        text = encoder.encode(
            {str(key): _or_null(value) for key, value in row.items()} if isinstance(row, Mapping) else None
        )
    return f"{text}\n".encode()


def _or_null(value: Any) -> Any:
    try:
        return plain_value(value)
    except ValueError:
        return None
