"""Copies of a classifier across a cluster. The driver sends them the model and the rows, so no disk is shared."""

import copy
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import ray
import torch

from nli_dist.cluster.connection import NO_GPU_ENV
from nli_dist.cluster.placement import Nodes, Placement, ask_for_a_node, node_resources
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.config.schema import ScaleSection
from nli_dist.errors import RunError, first_line
from nli_dist.evaluation.scored import Scored
from nli_dist.inference.classifier import Classifier, default_device
from nli_dist.inference.scoring import Pool, Work

logger = logging.getLogger("nli_dist")

_MOST_THREADS = 4
_TABLES_AHEAD = 2
_SETTLE_SECONDS = 5  # Ray counts a finished task's CPU as taken for a second or two
_WAIT_SECONDS = ScaleSection().wait_seconds


class _Copy:
    def __init__(self, classifier: Classifier, threads: int) -> None:
        torch.set_num_threads(threads)
        classifier.move_to(default_device())
        self._classifier = classifier

    def run(self, work: Work, table: pa.Table) -> Scored:
        return work(self._classifier, table)


def fit_copies(free: Nodes, *, with_gpu: bool) -> Placement | None:
    """The copies that each node's free resources hold: one on every GPU, or else one on every few CPUs."""
    cores = [int(node["CPU"]) for node in free if node.get("CPU", 0) >= 1]
    if not cores:
        return None
    if with_gpu and (gpus := Placement(1, True, 1, 1).slots(free)):
        return Placement(gpus, True, 1, 1)
    cpus = min(_MOST_THREADS, *cores)
    return Placement(sum(own // cpus for own in cores), False, cpus, cpus)


def _wait_for_room(*, with_gpu: bool) -> Placement:
    ask_for_a_node(with_gpu=with_gpu)
    start, told = time.monotonic(), False
    while True:
        copies = fit_copies(list(ray._private.state.available_resources_per_node().values()), with_gpu=with_gpu)
        waited = time.monotonic() - start
        if copies and (waited > _SETTLE_SECONDS or copies == fit_copies(node_resources(), with_gpu=with_gpu)):
            return copies
        if not copies and waited > _WAIT_SECONDS:
            raise RunError(
                f"Waited {_WAIT_SECONDS:g} s for a free CPU on the Ray cluster. Try later, or leave out --cluster."
            )
        if waited > _SETTLE_SECONDS and not told:
            logger.info("The Ray cluster has no free CPU. Waiting up to %g s for one.", _WAIT_SECONDS)
            told = True
        time.sleep(0.2)


@contextmanager
def model_pool(classifier: Classifier) -> Iterator[Pool]:
    """Gives a function that maps work over tables, in order. There is a copy for each free GPU, or for every few CPUs.

    A model in int8 takes CPUs alone. If other work holds the whole cluster, this waits for it.
    """
    on_cpu = copy.deepcopy(classifier)
    on_cpu.move_to(torch.device("cpu"))
    room = _wait_for_room(with_gpu=classifier.precision != "int8")
    actor = ray.remote(num_cpus=room.cpus, num_gpus=int(room.use_gpu), max_restarts=3, max_task_retries=3)(_Copy)
    shipped_methods()  # has a user's own class travel with its code
    shared = ray.put(on_cpu)
    actor = actor.options(runtime_env={"env_vars": {} if room.use_gpu else NO_GPU_ENV})
    copies = [actor.remote(shared, room.threads) for _ in range(room.workers)]

    def in_order(work: Work, tables: Iterable[pa.Table]) -> Iterator[Scored]:
        sent = (each.run.remote(work, table) for each, table in zip(itertools.cycle(copies), tables))
        waiting = deque(itertools.islice(sent, _TABLES_AHEAD * len(copies)))
        while waiting:
            try:
                result = ray.get(waiting.popleft())
            except ray.exceptions.RayError as error:
                raise RunError(
                    f"Predicting on the cluster failed: {first_line(getattr(error, 'cause', error))}"
                ) from None
            waiting.extend(itertools.islice(sent, 1))
            yield result

    try:
        yield in_order
    finally:
        for each in copies:
            ray.kill(each)
