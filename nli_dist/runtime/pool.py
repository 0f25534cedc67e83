"""Copies of a classifier across a cluster. The driver sends them the model and the rows, so no disk is shared."""

import copy
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import ray
import torch

from nli_dist.errors import RunError, first_line
from nli_dist.evaluation.scored import Scored
from nli_dist.inference.classifier import Classifier, default_device
from nli_dist.inference.scoring import Pool, Work
from nli_dist.runtime.cluster import NO_GPU_ENV
from nli_dist.runtime.placement import ask_for_a_node, node_resources
from nli_dist.runtime.shipping import shipped_methods

_MOST_THREADS = 4
_TABLES_AHEAD = 2


class _Copy:
    def __init__(self, classifier: Classifier, threads: int) -> None:
        torch.set_num_threads(threads)
        classifier.move_to(default_device())
        self._classifier = classifier

    def run(self, work: Work, table: pa.Table) -> Scored:
        return work(self._classifier, table)


@contextmanager
def model_pool(classifier: Classifier) -> Iterator[Pool]:
    """Gives a function that maps work over tables, in order. There is a copy for each free GPU, or for every few CPUs.

    A model in int8 takes CPUs alone.
    """
    on_cpu = copy.deepcopy(classifier)
    on_cpu.move_to(torch.device("cpu"))
    ask_for_a_node(with_gpu=classifier.precision != "int8")
    free, nodes = ray.available_resources(), node_resources()
    gpus = 0 if classifier.precision == "int8" else int(free.get("GPU", 0))
    cpus = 1 if gpus else min([_MOST_THREADS, *(int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1)])
    count = gpus or min(int(free.get("CPU", 0)) // cpus, sum(int(node.get("CPU", 0)) // cpus for node in nodes))
    if not count:
        lacks = "too few free CPUs for int8" if classifier.precision == "int8" else "no free GPU, and too few free CPUs"
        raise RunError(f"The Ray cluster has {lacks}. Wait, or leave out --cluster.")
    actor = ray.remote(num_cpus=cpus, num_gpus=int(gpus > 0), max_restarts=3, max_task_retries=3)(_Copy)
    shipped_methods()  # has a user's own class travel with its code
    shared = ray.put(on_cpu)
    copies = [
        actor.options(runtime_env={"env_vars": {} if gpus else NO_GPU_ENV}).remote(shared, cpus) for _ in range(count)
    ]

    def in_order(work: Work, tables: Iterable[pa.Table]) -> Iterator[Scored]:
        sent = (each.run.remote(work, table) for each, table in zip(itertools.cycle(copies), tables))
        waiting = deque(itertools.islice(sent, _TABLES_AHEAD * count))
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
