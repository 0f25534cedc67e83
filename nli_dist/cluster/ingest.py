"""Training rows for several workers: Ray Data reads each shard once, and a dealer hands every worker its own rows.

A worker's rows are spread over all the shards, so one that read for itself would read the whole corpus. Ray Data's
`streaming_split` cannot do the dealing, since it chooses for itself which worker gets which rows.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from nli_dist.cluster.tasks import stream_all_rows
from nli_dist.data.sampler import OWNER, Order
from nli_dist.errors import DamagedFile

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class _Deal:
    """One stream. A table is kept until every worker has had its part. They train in step, so that is one or two."""

    def __init__(self, order: Order, batches: range) -> None:
        self._source = stream_all_rows(order, batches)
        self._tables: dict[int, pa.Table | DamagedFile | None] = {}
        self._taken = Counter[int]()

    def part(self, order: Order, number: int) -> bytes | DamagedFile | None:
        """The rows of `order.rank` in the stream's table of that number. None follows the last."""
        if number not in self._tables:
            try:
                self._tables[number] = next(self._source, None)
            except DamagedFile as error:
                self._tables[number] = error
        self._taken[number] += 1
        table = self._tables.pop(number) if self._taken[number] == order.workers else self._tables[number]
        if table is None or isinstance(table, DamagedFile):
            return table
        own = table.drop_columns(OWNER).take(np.flatnonzero(table[OWNER].to_numpy() == order.rank))
        sent = pa.BufferOutputStream()
        with pa.ipc.new_stream(sent, own.schema, options=_COMPRESSED) as writer:
            writer.write_table(own)
        return sent.getvalue().to_pybytes()


class _Dealer:
    def __init__(self) -> None:
        self._deals: dict[int, _Deal] = {}

    def part(self, stream: int, order: Order, batches: range, number: int) -> bytes | DamagedFile | None:
        if stream not in self._deals:
            self._deals[stream] = _Deal(order, batches)
        return self._deals[stream].part(order, number)


def new_dealer() -> Any:
    """For one group of workers. It runs on the caller's node, and ends with the caller."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here)(_Dealer).remote()


class Dealt:
    """One worker's side of a dealer. Every worker must open the same streams in the same order."""

    def __init__(self, dealer: Any) -> None:
        self._dealer, self._streams = dealer, itertools.count()

    def rows(self, order: Order, batches: range) -> Iterator[pa.Table]:
        """The rows that `passes.stream_rows` would give this worker."""
        return (pa.ipc.open_stream(part).read_all() for part in self.parts(order, batches))

    def parts(self, order: Order, batches: range) -> Iterator[bytes]:
        """Those rows as they arrive."""
        return self._parts(next(self._streams), order, batches)

    def _parts(self, stream: int, order: Order, batches: range) -> Iterator[bytes]:
        for number in itertools.count():
            part = ray.get(self._dealer.part.remote(stream, order, batches, number))
            if part is None:
                return
            if isinstance(part, DamagedFile):
                raise part
            yield part
