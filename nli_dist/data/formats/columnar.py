"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nli_dist.data.formats.base import CHUNK_ROWS, Chunk, File
from nli_dist.errors import InputError, first_line


def read_parquet(file: File) -> Iterator[Chunk]:
    with file.binary() as stream:
        # With a buffer, pages are read as they are needed; without one, a whole row group is read at once.
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        names = _names(file, parquet.schema_arrow)
        batches = parquet.iter_batches(CHUNK_ROWS, columns=sorted(set(names.values())), use_threads=False)
        yield from _chunks(file, parquet.schema_arrow, names, batches)


def read_arrow(file: File) -> Iterator[Chunk]:
    """Arrow's stream format, which `datasets` writes, or its file format, also known as Feather."""
    with file.binary() as stream:
        is_stream = stream.read(6) != b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        yield from _chunks(file, reader.schema, _names(file, reader.schema), batches)


def _names(file: File, schema: pa.Schema) -> dict[str, str]:
    return {role: schema.names[i] for role, i in file.wanted.locate(schema.names, file.name).items()}


def _chunks(file: File, schema: pa.Schema, names: dict[str, str], batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    class_names = _class_names(schema, names["label"]) if "label" in names else None
    row = 1
    for batch in batches:
        for start in range(0, len(batch), CHUNK_ROWS):
            part = batch.slice(start, CHUNK_ROWS)
            table = pa.table({role: _column(file, role, name, part[name]) for role, name in names.items()})
            yield Chunk(file, table, range(row, row + len(part)), class_names)
            row += len(part)


def _column(file: File, role: str, name: str, values: pa.Array) -> pa.Array:
    if role == "id" and pa.types.is_integer(values.type) and values.type != pa.uint64():
        return values.cast(pa.int64())
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    try:
        text = values.cast(pa.string())
        text.validate(full=True)
    except pa.ArrowException as error:
        raise InputError(
            f"{file.name}: the column {name!r} holds {values.type}, not text: {first_line(error)}"
        ) from None
    return text if role == "id" else text.fill_null("")


def _class_names(schema: pa.Schema, column: str) -> tuple[str, ...] | None:
    """The names of a `ClassLabel` column, from the metadata that `datasets` writes."""
    with suppress(KeyError, TypeError, ValueError):
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return tuple(str(name) for name in names)
    return None
