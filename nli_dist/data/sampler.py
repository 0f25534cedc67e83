"""The order of the training rows. It depends on the seed and the epoch, and not on the number of workers.

Each epoch shuffles the shards, groups them into windows, and shuffles the rows within each window. Consecutive rows
make a global batch, and a worker takes every `workers`-th row of it. So any batch can be found from its number alone,
and a resumed run does not need to read the batches before it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import SECOND_TWIN, Corpus

WINDOW_SHARDS = 32
"""The largest number of shards whose rows are shuffled together."""
_PARALLEL_REQUESTS = 8


@dataclass(frozen=True)
class Window:
    """A group of shards whose rows are shuffled together, and the part of those rows to read."""

    epoch: int
    shards: tuple[int, ...]
    offset: int
    """The position of the window's first row in the epoch."""
    start: int
    """The position in the epoch of the first row to read."""
    stop: int
    """The position in the epoch after the last row to read."""


@dataclass(frozen=True)
class Order:
    """The training batches of a run, as the worker with the given `rank` sees them.

    Batches are numbered from the start of the run, across epochs. `batch_size` is the size of a global batch.
    """

    corpus: Corpus
    batch_size: int
    seed: int
    rank: int = 0
    workers: int = 1

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(len(self.corpus) / self.batch_size)

    def rows_in(self, batch: int) -> int:
        """Return the number of rows in a global batch. The last batch of an epoch may be short."""
        return min(self.batch_size, len(self.corpus) - batch % self.batches_per_epoch * self.batch_size)

    def rows_before(self, batch: int) -> int:
        """Return the number of rows in all the global batches before this one."""
        epoch, batch_in_epoch = divmod(batch, self.batches_per_epoch)
        return epoch * len(self.corpus) + batch_in_epoch * self.batch_size

    def windows(self, batches: range) -> Iterator[Window]:
        """Yield the windows that hold the rows of these batches, in order."""
        sizes = self.corpus.tokens.sizes
        for epoch in range(batches.start // self.batches_per_epoch, math.ceil(batches.stop / self.batches_per_epoch)):
            first, last = (
                (edge - epoch * self.batches_per_epoch) * self.batch_size for edge in (batches.start, batches.stop)
            )
            shuffled = np.random.default_rng([self.seed, epoch]).permutation(len(sizes))
            offset = 0
            for shards in np.array_split(shuffled, math.ceil(len(sizes) / WINDOW_SHARDS)):
                end = offset + sum(sizes[shard] for shard in shards)
                if max(first, offset) < min(last, end):
                    yield Window(epoch, tuple(shards.tolist()), offset, max(first, offset), min(last, end))
                offset = end

    def read(self, windows: Sequence[Window]) -> pa.Table:
        """Return this worker's rows of the windows, in order."""
        return pa.concat_tables(self.read_shares(window)[self.rank] for window in windows)

    def read_shares(self, window: Window) -> list[pa.Table]:
        """Read a window once, and return a table for each rank with that worker's rows, in order."""
        with ThreadPoolExecutor(1 if self.corpus.tokens.folder.is_local else _PARALLEL_REQUESTS) as pool:
            table = pa.concat_tables(pool.map(self.corpus.read, window.shards)).combine_chunks()
        shuffled = np.random.default_rng([self.seed, window.epoch, window.offset + 1]).permutation(len(table))
        if SECOND_TWIN in table.column_names:
            shuffled = _with_twins_together(shuffled, np.flatnonzero(table[SECOND_TWIN].to_numpy()))
        positions = np.arange(window.start, window.stop)
        rows, ranks = shuffled[positions - window.offset], positions % self.batch_size % self.workers
        return [table.take(rows[ranks == rank]) for rank in range(self.workers)]

    def cut(self, tables: Iterable[pa.Table], batches: range) -> Iterator[pa.Table]:
        """Cut a stream of this worker's rows into its slice of each batch. A short batch may give it no rows."""
        source = iter(tables)
        held = self.corpus.read(0).slice(0, 0)
        for batch in batches:
            share = len(range(self.rank, self.rows_in(batch), self.workers))
            while len(held) < share:
                held = pa.concat_tables([held, next(source).cast(held.schema)])
            yield held.slice(0, share)
            held = held.slice(share)


def _with_twins_together(shuffled: np.ndarray, second_twins: np.ndarray) -> np.ndarray:
    """Move each second twin so that it follows the first twin, which is the row before it in the unshuffled table."""
    places = np.argsort(shuffled)
    places[second_twins] = places[second_twins - 1]
    return np.argsort(places, kind="stable")
