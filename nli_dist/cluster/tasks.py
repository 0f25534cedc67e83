"""Run work across the cluster with Ray Data's `map_batches`: as tasks, or on a pool of actors that each hold a model.

This module imports no torch, so a task that runs no model starts quickly.
"""

import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar

import ray.cloudpickle
import ray.data

from nli_dist import plugins
from nli_dist.cluster.blocks import numbered_blocks
from nli_dist.cluster.connection import NO_GPU_ENV
from nli_dist.cluster.placement import Placement, node_resources
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.data.stages.workspace import SHARDS_PER_TASK
from nli_dist.errors import NliDistError

T = TypeVar("T")

Batch = dict[str, Any]
"""A batch in Ray Data's default format, which has a NumPy array for each column."""

_ACTOR_RESTARTS = 3


def map_shards(
    work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = SHARDS_PER_TASK, runs_model: bool = False
) -> Iterator[T]:
    """Call `work` on ranges of shard numbers across the cluster, and yield the results in order. See `MapShards`."""

    def run(batch: Batch) -> T:
        first = int(batch["number"][0]) * per_task
        return work(range(first, min(first + per_task, shards)))

    count = -(-shards // per_task)
    if not runs_model:
        return _map(run, numbered_blocks(count), use_gpu=gpus > 0)
    # The pool starts work as soon as it has one actor, since other runs may hold the rest of the cluster for hours.
    actor = Placement(workers=1, use_gpu=gpus > 0, cpus=1, threads=1)
    initial_size = max(1, min(count, actor.slots(node_resources())))
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=initial_size, max_size=max(1, count))
    return map_on_actors(run, numbered_blocks(count), pool, actor)


def map_on_actors(
    work: Callable[[Batch], T], dataset: ray.data.Dataset, pool: ray.data.ActorPoolStrategy, actor: Placement
) -> Generator[T, None, None]:
    """Call `work` on each row of the dataset in a pool of actors, and yield the results in order.

    Each actor has the resources of one worker of `actor`. It keeps its copy of `work`, so a model that `work` holds in
    a `LoadOnce` is loaded once for each actor.
    """
    restarts = {"max_restarts": _ACTOR_RESTARTS, "max_task_retries": _ACTOR_RESTARTS}  # Ray Data has no limit.
    return _map(work, dataset, use_gpu=actor.use_gpu, compute=pool, num_cpus=actor.cpus, **restarts)


def map_batches(dataset: ray.data.Dataset, function: Any, **options: Any) -> ray.data.Dataset:
    """Call `dataset.map_batches` without Ray's warning about limits on retries, for which it has no other option."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        return dataset.map_batches(function, **options)


class _Call:
    """Calls `work` in a task or an actor, and returns its pickled result as a batch with one row.

    An `NliDistError` is returned as the result. If it were raised, Ray would wrap it in an error of its own.
    """

    def __init__(self, work: Callable[[Batch], object], methods: dict[str, bytes]) -> None:
        self._work, self._methods = work, methods

    def __call__(self, batch: Batch) -> Batch:
        plugins.SHIPPED_METHODS.update(self._methods)
        try:
            result = self._work(batch)
        except NliDistError as error:
            result = error
        return {"result": [ray.cloudpickle.dumps(result)]}


def _map(work: Callable[[Batch], T], dataset: ray.data.Dataset, **options: Any) -> Generator[T, None, None]:
    # Ray ends an actor when nothing refers to it, so the frame that raises must not be the one that holds the pool.
    with closing(_results(work, dataset, **options)) as results:
        for result in results:
            if isinstance(result, NliDistError):
                raise result
            yield result


def _results(
    work: Callable[[Batch], object], dataset: ray.data.Dataset, *, use_gpu: bool, **options: Any
) -> Generator[Any, None, None]:
    arguments = work, shipped_methods()
    options |= {"num_gpus": int(use_gpu), "runtime_env": {"env_vars": {} if use_gpu else NO_GPU_ENV}}
    if "compute" in options:
        results = map_batches(dataset, _Call, batch_size=1, fn_constructor_args=arguments, **options)
    else:
        results = map_batches(dataset, _Call(*arguments), batch_size=1, **options)
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from map(ray.cloudpickle.loads, batch["result"].to_pylist())  # `_Call` has just pickled these.
