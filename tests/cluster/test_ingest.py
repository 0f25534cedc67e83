"""Ray Data gives every worker exactly the batches that it would get by reading the shards for itself."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from nli_dist.cluster.connection import connect
from nli_dist.data.corpus import TOKENS, Corpus
from nli_dist.data.sampler import Order
from nli_dist.errors import DamagedFile
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location
from tests.support.commands import wait_for

pytestmark = pytest.mark.slow


def make_corpus(path, rows, shards):
    """Return a corpus whose labels are the numbers of its rows, and whose tokens do not compress."""
    folder, parts = Location.of(path), np.array_split(np.arange(rows), shards)
    for index, part in enumerate(parts):
        tokens = np.random.default_rng(index).integers(2**31, size=16 * len(part), dtype=np.int32)
        column = pa.ListArray.from_arrays(np.arange(0, len(tokens) + 1, 16), tokens)
        write_shard(folder, index, pa.table(dict.fromkeys(TOKENS, column) | {"label": part}))
    return Corpus(None, Shards(folder, tuple(map(len, parts))))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Three windows, which make several tasks of two rounds or so. An epoch's last batch of 1,000 has two rows."""
    return make_corpus(tmp_path_factory.mktemp("shards"), 100_002, 70)


@pytest.fixture(scope="module", autouse=True)
def full_cluster():
    """A cluster whose CPUs are all reserved, as they are by training workers."""
    with connect(None):
        import ray
        from ray.util.placement_group import placement_group, remove_placement_group

        held = placement_group([{"CPU": 1}] * int(ray.cluster_resources()["CPU"]))
        assert held.wait(120)
        yield
        remove_placement_group(held)


def open_streams(order, batches):
    """Split the dataset as Ray Train does, and return each worker's stream."""
    from nli_dist.cluster.ingest import TRAIN_DATASET, ShardStream, data_config, training_dataset

    datasets = {TRAIN_DATASET: training_dataset(order, batches)}
    shards = data_config(order.workers).configure(datasets, order.workers, None, None)
    return [ShardStream(shard[TRAIN_DATASET]) for shard in shards]


def fed_batches(order, batches):
    """Return each worker's slices of the batches. The workers take them in step, as they do in training."""
    streams, in_step = open_streams(order, batches), threading.Barrier(order.workers, timeout=120)

    def take(rank):
        worker = replace(order, rank=rank)
        return [table for table in worker.cut(streams[rank](worker, batches), batches) if in_step.wait() >= 0]

    with ThreadPoolExecutor(order.workers) as pool:
        return list(pool.map(take, range(order.workers)))


@pytest.mark.parametrize(
    ("workers", "batches"),
    [(1, range(140)), (9, range(37, 305)), (3, range(100, 101))],
    ids=["alone", "resumed, with two readers", "a worker without rows"],
)
def test_each_worker_gets_its_slice_of_every_batch(corpus, workers, batches):
    alone = Order(corpus, 1000, seed=5)
    whole = list(alone.cut([alone.read(list(alone.windows(range(batches.stop))))], range(batches.stop)))
    for rank, tables in enumerate(fed_batches(replace(alone, workers=workers), batches)):
        assert tables == [whole[batch].take(np.arange(rank, len(whole[batch]), workers)) for batch in batches]


def test_a_worker_refuses_rows_of_another_rank_or_another_step(corpus):
    order = Order(corpus, 1000, seed=0, workers=2)
    first, second = open_streams(order, range(4, 9))
    with pytest.raises(RuntimeError, match=r"from position 6,000, but .* worker 0 from position 4,000"):
        next(first(order, range(6, 9)))
    with pytest.raises(RuntimeError, match=r"Worker 0 needs .* those of worker 1"):
        next(second(order, range(4, 9)))


def test_every_worker_is_told_of_a_damaged_shard(tmp_path):
    order = Order(make_corpus(tmp_path, 40, 4), 10, seed=0, workers=2)
    (tmp_path / "000002.parquet").write_bytes(b"not Parquet")
    for rank, stream in enumerate(open_streams(order, range(4))):
        with pytest.raises(DamagedFile, match=r"000002\.parquet is damaged"):
            next(stream(replace(order, rank=rank), range(4)))


def test_a_long_run_is_read_only_a_little_ahead(corpus, tmp_path):
    log = tmp_path / "reads"

    class Logged(Order):
        def read_shares(self, window):
            with log.open("a") as file:
                file.write(".")
            return super().read_shares(window)

    def reading_has_stopped():
        before = log.read_text()
        time.sleep(3)
        return log.read_text() == before

    order, batches = Logged(corpus, 1000, seed=0, workers=2), range(1500)
    streams = [stream(replace(order, rank=rank), batches) for rank, stream in enumerate(open_streams(order, batches))]
    wait_for(log.exists, 120)
    wait_for(reading_has_stopped, 60)
    assert len(log.read_text()) <= 10  # A window has 5 MB, and the object store has room for 100.
    # The streams are read to their end. A thread that still waits for Ray when it shuts down can crash this process.
    rows = sum(len(first) + len(second) for first, second in zip(*streams, strict=True))
    assert rows == 14 * 100_002 + 86 * 1000  # An epoch has 101 batches.
