"""Score rows on a cluster for `--cluster`. The driver sends the model and the rows, so no disk needs to be shared."""

import copy
import logging
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice, repeat

import pyarrow as pa
import ray
import ray.cloudpickle
import ray.data
import torch
from ray.util.queue import Queue

from nli_dist.cluster.blocks import numbered_blocks
from nli_dist.cluster.placement import Nodes, Placement, ask_for_a_node, node_resources
from nli_dist.cluster.ray_internals import free_resources
from nli_dist.cluster.tasks import Batch, map_batches, map_on_actors
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.config.schema import ScaleSection
from nli_dist.data.stages.workspace import LoadOnce
from nli_dist.errors import RunError, first_line
from nli_dist.evaluation.scored import Scored
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import Work
from nli_dist.models.devices import default_device
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

_MAX_CPUS_PER_ACTOR = 4
_TABLES_AHEAD = 4
"""For each actor, the driver sends at most this many tables whose results it has not yet received."""
_SETTLE_SECONDS = 5
"""Ray counts the CPU of a finished task as taken for a second or two, so a partly free cluster gets this long."""
_WAIT_SECONDS = ScaleSection().wait_seconds


def score_on_cluster(classifier: Classifier, work: Work, tables: Iterable[pa.Table]) -> Generator[Scored, None, None]:
    """Call `work` on each table in a pool of actors that each hold the classifier, and yield the results in order.

    There is an actor for each free GPU, or else for every few free CPUs. An int8 model uses only CPUs. If other work
    holds the whole cluster, this waits for it.
    """
    room = _wait_for_room(with_gpu=classifier.precision != "int8")
    on_cpu = copy.deepcopy(classifier)
    on_cpu.move_to(torch.device("cpu"))
    shipped_methods()  # This makes a user's method class travel with its code.
    model = LoadOnce(partial(_load, ray.put(on_cpu), room.threads))
    del on_cpu

    messages = chain(map(ray.cloudpickle.dumps, tables), repeat(None))
    first = list(islice(messages, _TABLES_AHEAD * room.workers))
    pool = ray.data.ActorPoolStrategy(size=max(1, min(room.workers, sum(map(bool, first)))))
    this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue = Queue(actor_options={"num_cpus": 0, "label_selector": this_node})
    try:
        queue.put_nowait_batch(first)
        with closing(map_on_actors(partial(_score, model, work), _dataset_of(queue, this_node), pool, room)) as results:
            for scored in results:
                queue.put(next(messages))
                yield scored
    except ray.exceptions.RayError as error:
        raise _failure(error) from None
    finally:
        queue.shutdown(force=True)


def fit_actors(free: Nodes, *, with_gpu: bool) -> Placement | None:
    """Return the actors that fit in the nodes' free resources: one on every GPU, or else one on every few CPUs."""
    cores = [int(node["CPU"]) for node in free if node.get("CPU", 0) >= 1]
    if not cores:
        return None
    if with_gpu and (gpus := Placement(1, True, 1, 1).slots(free)):
        return Placement(gpus, True, 1, 1)
    cpus = min(_MAX_CPUS_PER_ACTOR, *cores)
    return Placement(sum(count // cpus for count in cores), False, cpus, cpus)


def _wait_for_room(*, with_gpu: bool) -> Placement:
    ask_for_a_node(with_gpu=with_gpu)
    start, told = time.monotonic(), False
    while True:
        room = fit_actors(free_resources(), with_gpu=with_gpu)
        waited = time.monotonic() - start
        if room and (waited > _SETTLE_SECONDS or room == fit_actors(node_resources(), with_gpu=with_gpu)):
            return room
        if not room and waited > _WAIT_SECONDS:
            raise RunError(
                f"Waited {_WAIT_SECONDS:g} s for a free CPU on the Ray cluster. Try later, or leave out {argument('--cluster')}."
            )
        if waited > _SETTLE_SECONDS and not told:
            logger.info("The Ray cluster has no free CPU. Waiting up to %g s for one.", _WAIT_SECONDS)
            told = True
        time.sleep(0.2)


def _dataset_of(queue: Queue, node: dict[str, str]) -> ray.data.Dataset:
    """Return a dataset with a row for each message in the queue, up to the first None.

    Ray Data cannot read from an iterator in the driver, so one task on the driver's node reads the queue instead.
    """

    def read_queue(_: Batch) -> Iterator[pa.Table]:
        for message in iter(queue.get, None):
            yield pa.table({"table": [message]})

    source = numbered_blocks(1)
    source.context.target_max_block_size = 1  # Each row then goes on at once, as a block of its own.
    source.context.execution_no_progress_timeout_s = -1  # The caller may take its results as slowly as it likes.
    # A second attempt at the task would lack the messages that the first one took.
    return map_batches(source, read_queue, batch_size=None, num_cpus=0, label_selector=node, max_retries=0)


def _load(reference: ray.ObjectRef, threads: int) -> Classifier:
    torch.set_num_threads(threads)
    classifier: Classifier = ray.get(reference)
    classifier.move_to(default_device())
    return classifier


def _score(model: LoadOnce[Classifier], work: Work, batch: Batch) -> Scored:
    try:
        return work(model(), ray.cloudpickle.loads(batch["table"][0]))  # The driver has just pickled the table.
    except Exception as error:  # Ray Data would hide its message inside an error of its own.
        raise _failure(error) from None


def _failure(error: Exception) -> RunError:
    return RunError(f"Predicting on the cluster failed: {first_line(error)}")
