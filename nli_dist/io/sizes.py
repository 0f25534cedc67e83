"""Estimates of the memory that rows take, and ways to split rows into batches of a bounded size."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def row_bytes(table: pa.Table) -> np.ndarray:
    """Estimate the bytes of each row. A dictionary-encoded value is counted in every row that has it."""
    total = np.zeros(len(table), np.int64)
    for column in table.columns if len(table) else ():
        total += np.concatenate([value_bytes(chunk) for chunk in column.chunks if len(chunk)])
    return total


def value_bytes(values: pa.Array) -> np.ndarray:
    """Estimate the bytes of each value in an array."""
    kind, types = values.type, pa.types
    if not len(values):
        return np.zeros(0, np.int64)
    if types.is_dictionary(kind):
        return np.append(value_bytes(values.dictionary), 0)[values.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if types.is_string_view(kind) or types.is_binary_view(kind):
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)
        return np.where(values.is_valid().to_numpy(zero_copy_only=False), views[::4], 0).astype(np.int64)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(kind):
        return pc.binary_length(values).fill_null(0).to_numpy().astype(np.int64)
    if types.is_struct(kind):
        return sum(map(value_bytes, values.flatten()), np.zeros(len(values), np.int64))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())
        return np.diff(np.append(0, np.cumsum(value_bytes(values.flatten()) + 8))[ends], prepend=0)
    return np.full(len(values), 8, np.int64)


def cut(tables: Iterable[pa.Table], rows: int, size: int) -> Iterator[pa.Table]:
    """Regroup the rows, in order, into tables of `rows` rows. A table ends early when it reaches `size` bytes."""
    held: list[pa.Table] = []
    count = used = 0
    for table in tables:
        for start in range(0, len(table), rows):
            part = table.slice(start, rows)
            sizes = row_bytes(part)
            while len(part):
                totals = used + np.cumsum(sizes[: rows - count])
                taken = min(int(np.searchsorted(totals, size)) + 1, len(totals))
                held.append(part.slice(0, taken))
                count, used, part, sizes = count + taken, totals[taken - 1], part.slice(taken), sizes[taken:]
                if count == rows or used >= size:
                    yield pa.concat_tables(held, promote_options="default")
                    held, count, used = [], 0, 0
    if held:
        yield pa.concat_tables(held, promote_options="default")


def runs(sizes: Iterable[int], most: int) -> Iterator[slice]:
    """Split items into consecutive slices whose sizes add up to at most `most`. A larger item gets its own slice."""
    start = end = total = 0
    for size in sizes:
        if total + size > most and end > start:
            yield slice(start, end)
            start, total = end, 0
        end, total = end + 1, total + size
    yield slice(start, end)
