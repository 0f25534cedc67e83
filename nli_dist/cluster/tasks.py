"""Streaming passes on Ray Data. The functions that they run import no torch unless they need it, so tasks start fast."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import ray.cloudpickle
import ray.data

from nli_dist import plugins
from nli_dist.cluster.connection import NO_GPU_ENV
from nli_dist.cluster.fork_client import FRESH
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.data.rows import SHARD_ROWS
from nli_dist.data.sampler import WINDOW_SHARDS, Order, Window
from nli_dist.data.stages.workspace import SHARDS_PER_TASK
from nli_dist.errors import DamagedFile, NliDistError

T = TypeVar("T")

_TASKS_PER_STREAM = 4
_DAMAGE = "damage"


def _numbers(count: int) -> ray.data.Dataset:
    """0, 1, ..., each in a block of its own, to be run and returned in order."""
    dataset = ray.data.from_items([{"number": number} for number in range(count)], override_num_blocks=count)
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    return dataset


def map_shards(
    work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = SHARDS_PER_TASK
) -> Iterator[T]:
    """Run `work` over runs of shard numbers across the cluster, and give its small results in order."""
    shipped = shipped_methods()

    def run(batch: dict[str, Any]) -> dict[str, list[bytes]]:
        first = int(batch["number"][0]) * per_task
        plugins.SHIPPED.update(shipped)
        try:
            result: object = work(range(first, min(first + per_task, shards)))
        except NliDistError as error:
            result = error
        return {"result": [ray.cloudpickle.dumps(result)]}

    # A fork has a CPU worker's single heap, for which a tokenizer's threads would queue.
    variables = {FRESH: "1"} | ({} if gpus else NO_GPU_ENV)
    results = _numbers(-(-shards // per_task)).map_batches(
        run, batch_size=None if not gpus else 1, num_gpus=gpus, runtime_env={"env_vars": variables}
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for value in map(ray.cloudpickle.loads, batch["result"].to_pylist()):  # what `run` has just made
            if isinstance(value, NliDistError):
                raise value
            yield value


def warm_up() -> None:
    """Have Ray start the processes that a stream needs, without waiting, so that their imports overlap the caller's."""
    # Rows are taken because a count runs no plan, and so would leave the statistics actor to start during the first steps.
    ray.remote(num_cpus=0, max_retries=0)(lambda: _numbers(1).take_all()).remote()


def stream_rows(order: Order, batches: range) -> Iterator[pa.Table]:
    """A lone worker's training rows, read and shuffled by Ray Data tasks a few windows ahead of it."""
    return _stream(order.read, order.windows(batches))


def stream_all_rows(order: Order, batches: range) -> Iterator[pa.Table]:
    """As `stream_rows`, with every worker's rows, for `dealing.py` to share out."""
    return _stream(order.read_all, order.windows(batches))


def _stream(read_windows: Callable[[list[Window]], pa.Table], windows: Iterator[Window]) -> Iterator[pa.Table]:
    """The tasks reserve no CPU: they are brief, and must run even where the training workers hold every core."""
    tasks = _window_groups(windows)
    while ahead := list(itertools.islice(tasks, _TASKS_PER_STREAM)):

        def read(batch: pa.Table, ahead: Sequence[list[Window]] = ahead) -> pa.Table:
            try:
                return read_windows(ahead[batch["number"][0].as_py()])
            except DamagedFile as error:  # Ray Data would wrap it in its own error, which reads as a lost worker
                return pa.table({_DAMAGE: [str(error)]})

        rows = _numbers(len(ahead)).map_batches(
            read, batch_size=None, batch_format="pyarrow", num_cpus=0, compute=ray.data.TaskPoolStrategy(size=1)
        )
        for table in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            if table.column_names == [_DAMAGE]:
                raise DamagedFile(table[_DAMAGE][0].as_py())
            yield table


def _window_groups(windows: Iterator[Window]) -> Iterator[list[Window]]:
    """A small corpus has a short window for each epoch; one task then reads several."""
    group: list[Window] = []
    for window in windows:
        group.append(window)
        if sum(w.stop - w.start for w in group) >= WINDOW_SHARDS * SHARD_ROWS // 2:
            yield group
            group = []
    if group:
        yield group
