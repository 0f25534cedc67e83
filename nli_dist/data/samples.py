"""Samples and batches that are bounded in bytes as well as in rows, so that long documents do not fill the memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from nli_dist.data.rows import SHARD_ROWS, Rows, take
from nli_dist.io.sizes import cut, row_bytes

BATCH_BYTES = 1_000_000
_TEXTS = ["premise", "hypothesis"]


def batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, in tables that are small enough to turn into Python strings or features."""
    return (batch for table in tables for batch in cut([table], SHARD_ROWS, BATCH_BYTES))


def batches_at(rows: Rows, places: np.ndarray, columns: list[str]) -> Iterator[pa.Table]:
    """The rows at these places in batches, in the order of the set and not that of `places`."""
    ordered, starts = np.sort(places), np.cumsum((0, *rows.shards.sizes))
    for index, part in enumerate(np.split(ordered, np.searchsorted(ordered, starts[1:-1]))):
        if len(part):
            table = rows.shards.read(index, columns)
            yield from batches([table if len(part) == len(table) else table.take(part - starts[index])])


def sample_places(rows: Rows, count: int, seed: int) -> np.ndarray:
    """The places of the rows that `sample` draws, in its random order."""
    return np.random.default_rng(seed).choice(len(rows), min(count, len(rows)), replace=False)


def first_within(rows: Rows, places: np.ndarray, columns: list[str], most_bytes: int) -> np.ndarray:
    """The first of these places, up to the row with which their `columns` reach `most_bytes`."""
    sizes = np.empty(len(places), np.int64)
    sizes[np.argsort(places)] = np.concatenate([row_bytes(batch) for batch in batches_at(rows, places, columns)])
    return places[: np.searchsorted(np.cumsum(sizes), most_bytes) + 1]


def sample_texts(rows: Rows, count: int = 1000) -> tuple[list[str], list[str]]:
    """The premises and hypotheses of a seeded sample, to judge their language or length. Long rows make it smaller."""
    table = take(rows, first_within(rows, sample_places(rows, count, 0), _TEXTS, 2 * BATCH_BYTES), _TEXTS)
    return table["premise"].to_pylist(), table["hypothesis"].to_pylist()
