"""The order of training rows: a function of the seed and the epoch, whatever the number of workers.

An epoch shuffles the shards, then the rows within each window of shards. Consecutive rows make a global batch, and
a worker takes every `workers`-th row of it. So any batch can be found from its number alone, and a resume replays
nothing.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import SECOND_TWIN, Corpus

WINDOW_SHARDS = 32
OWNER = "nli_dist:owner"
_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class Window:
    """Shards that are shuffled together, and the positions in the epoch that are wanted of them."""

    epoch: int
    shards: tuple[int, ...]
    offset: int
    start: int
    stop: int


@dataclass(frozen=True)
class Order:
    corpus: Corpus
    batch_size: int
    seed: int
    rank: int = 0
    workers: int = 1

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(len(self.corpus) / self.batch_size)

    def rows_in(self, batch: int) -> int:
        """The size of a global batch, counted from the start of the run. An epoch's last may be short."""
        return min(self.batch_size, len(self.corpus) - batch % self.batches_per_epoch * self.batch_size)

    def windows(self, batches: range) -> Iterator[Window]:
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
        """This worker's rows of the windows, in order."""
        table = self.read_all(windows)
        return table.drop_columns(OWNER).filter(table[OWNER].to_numpy() == self.rank)

    def read_all(self, windows: Sequence[Window]) -> pa.Table:
        """Every worker's rows of the windows, in order, each with its worker's rank in the column `OWNER`."""
        parts = []
        for window in windows:
            with ThreadPoolExecutor(1 if self.corpus.tokens.folder.is_local else _REQUESTS_AT_ONCE) as pool:
                table = pa.concat_tables(pool.map(self.corpus.read, window.shards))
            shuffled = np.random.default_rng([self.seed, window.epoch, window.offset + 1]).permutation(len(table))
            if SECOND_TWIN in table.column_names:
                shuffled = _with_twins_together(shuffled, np.flatnonzero(table[SECOND_TWIN].to_numpy()))
            positions = np.arange(window.start, window.stop)
            owners = pa.array(positions % self.batch_size % self.workers)
            parts.append(table.take(shuffled[positions - window.offset]).append_column(OWNER, owners))
        return pa.concat_tables(parts)

    def cut(self, tables: Iterable[pa.Table], batches: range) -> Iterator[pa.Table]:
        """Cut what `read` gave into this worker's slice of each batch. A short batch may leave it no rows."""
        source = iter(tables)
        held = self.corpus.read(0).slice(0, 0)
        for batch in batches:
            share = len(range(self.rank, self.rows_in(batch), self.workers))
            while len(held) < share:
                held = pa.concat_tables([held, next(source).cast(held.schema)])
            yield held.slice(0, share)
            held = held.slice(share)


def _with_twins_together(shuffled: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The same order, with each of the rows `seconds` moved to just after the row that is before it in the table."""
    places = np.argsort(shuffled)
    places[seconds] = places[seconds - 1]
    return np.argsort(places, kind="stable")
