"""Feed training rows to Ray Train's workers through Ray Data.

Parallel tasks each read and shuffle a stretch of the run. A task emits rounds of records. A round has one record for
each worker, in the order of their ranks, and each record is a block of its own. Ray Train's `streaming_split` hands
blocks of equal length to the workers in turn, so every worker gets the records that were made for it. The split's
coordinator handles only references to the blocks, and the rows go from a task to a worker through the object store.

Ray does not promise that order. So a record names its rank and its place in the run, and the worker checks both.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import ray.data
import ray.train

from nli_dist.cluster.background import in_background
from nli_dist.cluster.blocks import numbered_blocks
from nli_dist.cluster.ray_internals import pace_executor
from nli_dist.data.rows import SHARD_ROWS
from nli_dist.data.sampler import WINDOW_SHARDS, Order, Window
from nli_dist.errors import DamagedFile

TRAIN_DATASET = "train"

WORKERS_PER_READER = 8
"""One reading task may run at a time for this many workers."""
_ROWS_PER_WORKER = 8192
"""A task reads about this many rows for each worker. The coordinator's work is per record, so records must be large."""
_RECORD_BYTES = 2_000_000
"""A task emits a round once it holds this many uncompressed bytes for each worker, which bounds its memory."""
_MAX_TASKS_PER_READER = 1000
"""A very long run gets longer tasks instead of more, because the driver lists all the tasks before the run starts."""
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def training_dataset(order: Order, batches: range) -> ray.data.Dataset:
    """Return the dataset that feeds these batches to `order.workers` workers. Pass it with `data_config`."""
    readers = _readers(order.workers)
    rows_per_task = max(_ROWS_PER_WORKER * order.workers, WINDOW_SHARDS * SHARD_ROWS)
    batches_per_task = math.ceil(
        max(rows_per_task / order.batch_size, len(batches) / (readers * _MAX_TASKS_PER_READER))
    )
    tasks = numbered_blocks(max(1, math.ceil(len(batches) / batches_per_task)))
    tasks.context.target_max_block_size = 1  # Every record then becomes a block of its own.
    tasks.context.execution_no_progress_timeout_s = -1  # A slow model may train on one record for hours.
    pace_executor(tasks.context, blocks_per_pass=order.workers + 1)
    return tasks.map_batches(
        partial(_read_stretch, order, batches, batches_per_task),
        batch_size=None,
        num_cpus=0,  # Reading must go on when the training workers have reserved every CPU.
        compute=ray.data.TaskPoolStrategy(size=readers),
    )


def data_config(workers: int) -> ray.train.DataConfig:
    """Return the settings with which Ray Train must split a `training_dataset`. They also limit the read-ahead."""
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=2 * _readers(workers) * workers * _RECORD_BYTES)
    return ray.train.DataConfig(
        datasets_to_split="all" if workers > 1 else [],  # One worker needs no coordinator process.
        execution_options=ray.data.ExecutionOptions(preserve_order=True, resource_limits=limits),
        enable_shard_locality=False,
    )


class ShardStream:
    """A worker's `Stream` of training rows, from its shard of a `training_dataset`. It can be read once.

    Reading starts at once, for two reasons. The first rows then arrive while the model is loaded. And the split waits
    until every worker has asked for a record, which a worker with no row in the remaining batches would never do.
    """

    def __init__(self, shard: ray.data.DataIterator) -> None:
        blocks = shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        self._records = (Record(**row) for block in blocks for row in block.to_pylist())
        self._first = in_background(lambda: list(islice(self._records, 1)))

    def __call__(self, order: Order, batches: range) -> Iterator[pa.Table]:
        return unpack(self.records(), order, batches)

    def records(self) -> Iterator["Record"]:
        yield from self._first.result()
        yield from self._records


@dataclass(frozen=True)
class Record:
    """One worker's rows from a stretch of the run."""

    rank: int
    start: int = 0
    """The number of rows that all the workers together train on before this stretch."""
    stop: int = 0
    """The `start` of the next stretch."""
    rows: bytes = b""
    """A table in Arrow's compressed stream format."""
    damage: str = ""
    """The message of a `DamagedFile`. If a task raised it, Ray would wrap it, and it would look like a lost worker."""


def unpack(records: Iterable[Record], order: Order, batches: range) -> Iterator[pa.Table]:
    """Yield the records' tables, and check that each is the one that this worker needs next.

    A mismatch is not an `NliDistError`, so the driver starts a new group of workers. That cures the one known cause:
    a worker of an earlier group finished a checkpoint after the driver had chosen the step to resume from.
    """
    position = order.rows_before(batches.start)
    for record in records:
        if record.damage:
            raise DamagedFile(record.damage)
        if (record.rank, record.start) != (order.rank, position):
            raise RuntimeError(
                f"Worker {order.rank} needs the training rows from position {position:,}, but it received those of "
                f"worker {record.rank} from position {record.start:,}."
            )
        position = record.stop
        yield pa.ipc.open_stream(record.rows).read_all()


def _readers(workers: int) -> int:
    return math.ceil(workers / WORKERS_PER_READER)


def _read_stretch(order: Order, batches: range, batches_per_task: int, task: dict[str, Any]) -> Iterator[pa.Table]:
    """Yield the records of one task, each as a table with one row."""
    first = int(task["number"][0]) * batches_per_task
    windows = _windows_that_start_in(batches[first : first + batches_per_task], order, batches)
    for record in _records(order, windows):
        yield pa.Table.from_pylist([vars(record)])


def _windows_that_start_in(stretch: range, order: Order, batches: range) -> Iterator[Window]:
    """Yield the windows of `batches` whose first row is in `stretch`, so that no window is read by two tasks."""
    for window in order.windows(range(stretch.start, batches.stop)):
        if window.epoch * len(order.corpus) + window.start >= order.rows_before(stretch.stop):
            return
        if window.start == window.offset or stretch.start == batches.start:
            yield window


def _records(order: Order, windows: Iterator[Window]) -> Iterator[Record]:
    for first in windows:
        start = first.epoch * len(order.corpus) + first.start
        shares, size, stop = [], 0, start
        try:
            for window in chain([first], windows):
                shares.append(order.read_shares(window))
                size += sum(share.nbytes for share in shares[-1])
                stop += window.stop - window.start
                if size >= _RECORD_BYTES * order.workers:
                    break
        except DamagedFile as error:
            yield from (Record(rank, damage=str(error)) for rank in range(order.workers))
            return
        for rank, tables in enumerate(zip(*shares, strict=True)):
            yield Record(rank, start, stop, _compress(pa.concat_tables(tables).combine_chunks()))


def _compress(table: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, table.schema, options=_COMPRESSED) as writer:
        writer.write_table(table)
    return content.getvalue().to_pybytes()
