"""A reader for Parquet files, which reads batches of a bounded size in bytes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.errors import InputError
from nli_dist.io.readers.formats import columnar, compression
from nli_dist.io.readers.formats.base import CHUNK_CHARACTERS, CHUNK_ROWS, MAX_ROW, Chunk, File
from nli_dist.io.sizes import runs, value_bytes
from nli_dist.io.storage import Location

_PREFIX_CODED_ROWS = 32


def read(file: File) -> Iterator[Chunk]:
    compression.check_gzip(file)
    with file.binary() as stream:
        parquet = _open(stream)
        fields = columnar.locate(file, parquet.schema_arrow)
        columns = sorted({".".join(field) for field in fields.values()})
        yield from columnar.chunks(file, parquet.schema_arrow, fields, _batches(file, stream, parquet, columns))


def batches(file: File) -> Iterator[pa.RecordBatch]:
    """Yield the file's record batches with all their columns, unchanged."""
    with file.binary() as stream:
        parquet = _open(stream)
        yield from _batches(file, stream, parquet, parquet.schema_arrow.names)


def group_runs(location: Location, rows: int) -> list[range]:
    """Split the file's row groups into ranges of about `rows` rows. Return no ranges if the file cannot be read."""
    with suppress(OSError, pa.ArrowException), location.open() as stream:
        metadata = _open(stream).metadata
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        return [range(len(sizes))[run] for run in runs(sizes, rows)]
    return []


def _open(stream: Any, **options: Any) -> pq.ParquetFile:
    # With a buffer, pages are read as they are needed; without one, a whole row group is read at once.
    return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, **options)


def _batches(file: File, stream: Any, parquet: pq.ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    inside = tuple(f"{name}." for name in columns)
    leaves = [i for i, leaf in enumerate(parquet.schema) if f"{leaf.path}.".startswith(inside)]
    coded = _open(stream, metadata=parquet.metadata, read_dictionary=[parquet.schema[i].path for i in leaves])
    for group in file.groups or range(parquet.num_row_groups):
        if rows := parquet.metadata.row_group(group).num_rows:
            size = sum(_bytes_per_row(file, coded, group, leaf, rows) for leaf in leaves)
            count = max(1, min(CHUNK_ROWS, int(CHUNK_CHARACTERS / size)))
            yield from parquet.iter_batches(count, [group], columns, use_threads=False)


def _bytes_per_row(file: File, coded: pq.ParquetFile, group: int, leaf: int, rows: int) -> float:
    """Estimate the bytes that one row of a column takes in memory. Small pages can encode many copies of a long text."""
    column = coded.metadata.row_group(group).column(leaf)
    unpacked, name = column.total_uncompressed_size, column.path_in_schema
    compression.check(
        file, f"the column {name!r}", column.total_compressed_size, unpacked + 8 * (column.num_values - rows)
    )
    each = 8 + unpacked / rows
    if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
        longest = coded.schema[leaf].length
    elif "DELTA_BYTE_ARRAY" in column.encodings:  # One value may be as long as all the stored data.
        return max(each, min(unpacked, CHUNK_CHARACTERS / _PREFIX_CODED_ROWS))
    elif column.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in encoding for encoding in column.encodings):
        first = next(coded.reader.iter_batches(1, [group], [leaf], use_threads=False))
        longest = _longest(first.column(0))
    else:
        longest = 8
    repeated = longest * column.num_values / rows
    if repeated > 4 * MAX_ROW:  # A character takes up to 4 bytes.
        raise InputError(
            f"{file.name}: a row of the column {name!r} is longer than the limit of {MAX_ROW:,} characters."
        )
    return each + repeated


def _longest(values: pa.Array) -> int:
    """Return the size in bytes of the longest text in a column's dictionary."""
    if pa.types.is_dictionary(values.type):
        return int(value_bytes(values.dictionary).max(initial=0))
    if pa.types.is_struct(values.type):
        return max(map(_longest, values.flatten()))
    return _longest(values.values) if pa.types.is_nested(values.type) else int(value_bytes(values).max(initial=0))
