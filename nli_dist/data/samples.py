"""Samples and batches that are bounded in bytes as well as in rows, so that long documents do not fill the memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from nli_dist.data.rows import SHARD_ROWS, Rows, tables_at, take
from nli_dist.io.sizes import cut, row_bytes

BATCH_BYTES = 1_000_000
_TEXTS = ["premise", "hypothesis"]


def batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Split the tables into batches that are small enough to convert to Python strings or features."""
    return (batch for table in tables for batch in cut([table], SHARD_ROWS, BATCH_BYTES))


def batches_at(rows: Rows, positions: np.ndarray, columns: list[str]) -> Iterator[pa.Table]:
    """Return the rows at these positions in batches. They come in the set's order, not in the order of `positions`."""
    return batches(tables_at(rows, positions, columns))


def sample_positions(rows: Rows, count: int, seed: int) -> np.ndarray:
    """Return the positions of the rows that `sample` draws, in the same random order."""
    return np.random.default_rng(seed).choice(len(rows), min(count, len(rows)), replace=False)


def limit_to_bytes(rows: Rows, positions: np.ndarray, columns: list[str], most_bytes: int) -> np.ndarray:
    """Return the first of these positions, up to and including the row at which their `columns` reach `most_bytes`."""
    sizes = np.empty(len(positions), np.int64)
    sizes[np.argsort(positions)] = np.concatenate([row_bytes(batch) for batch in batches_at(rows, positions, columns)])
    return positions[: np.searchsorted(np.cumsum(sizes), most_bytes) + 1]


def sample_texts(rows: Rows, count: int = 1000) -> tuple[list[str], list[str]]:
    """Return the premises and hypotheses of a seeded sample, to judge their language or length. Long rows make it
    smaller."""
    table = take(rows, limit_to_bytes(rows, sample_positions(rows, count, 0), _TEXTS, 2 * BATCH_BYTES), _TEXTS)
    return table["premise"].to_pylist(), table["hypothesis"].to_pylist()
