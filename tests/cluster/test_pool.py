import itertools
import logging
import os
import threading
import uuid
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

import nli_dist
from nli_dist.cluster.connection import connect, local_cores
from nli_dist.cluster.placement import Placement
from nli_dist.cluster.ray_internals import free_resources
from nli_dist.cluster.scoring import fit_actors, score_on_cluster
from nli_dist.cluster.tasks import map_shards
from nli_dist.data.stages.workspace import LoadOnce, map_here
from nli_dist.data.synthetic import generate
from tests.support.commands import wait_for
from tests.support.tiny import write_rows


@pytest.mark.parametrize(
    ("free", "with_gpu", "expected"),
    [
        ([{"CPU": 9}], True, Placement(2, False, 4, 4)),
        ([{"CPU": 3}, {"CPU": 3.5}, {"memory": 1}], True, Placement(2, False, 3, 3)),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 1, "GPU": 4}], True, Placement(3, True, 1, 1)),
        ([{"CPU": 8, "GPU": 2}], False, Placement(2, False, 4, 4)),
        ([{"GPU": 2}, {"CPU": 2}], True, Placement(1, False, 2, 2)),
        ([{"CPU": 0.5, "GPU": 1}], True, None),
    ],
)
def test_no_actor_spans_nodes_or_lacks_a_cpu(free, with_gpu, expected):
    assert fit_actors(free, with_gpu=with_gpu) == expected


@pytest.fixture(scope="module")
def case(trained, tmp_path_factory):
    """A model, some rows and their labels, with a cluster open."""
    model, rows = trained(), write_rows(tmp_path_factory.mktemp("rows") / "set.jsonl", generate(40, 1))
    with connect(None):
        yield model, rows, [line["label"] for line in nli_dist.predict(model, rows)]


@contextmanager
def other_work(leaving=0):
    """Holds all but that many of the cluster's CPUs. Gives a function that lets them go."""
    import ray
    from ray.util.placement_group import placement_group, remove_placement_group

    held = placement_group([{"CPU": 1}] * (int(ray.cluster_resources()["CPU"]) - leaving))
    assert held.wait(120)
    wait_for(lambda: ray.available_resources().get("CPU", 0) == leaving)
    try:
        yield lambda: remove_placement_group(held)
    finally:
        remove_placement_group(held)


@pytest.mark.slow
def test_a_pool_waits_for_cpus_that_other_work_holds(case, caplog):
    model, rows, labels = case
    with other_work() as release, caplog.at_level(logging.INFO, "nli_dist"):
        ending = threading.Thread(target=lambda: (wait_for(lambda: "Waiting" in caplog.text, 60), release()))
        ending.start()
        assert [line["label"] for line in nli_dist.predict(model, rows, cluster=True)] == labels
        ending.join()
    assert caplog.text.count("Waiting") == 1


@pytest.mark.slow
def test_a_pool_takes_the_one_cpu_that_is_left(case):
    import ray

    if ray.cluster_resources()["CPU"] < 2:
        pytest.skip("needs two CPUs")
    model, rows, labels = case
    with other_work(leaving=1):
        assert [line["label"] for line in nli_dist.predict(model, rows, cluster=True)] == labels


@pytest.mark.slow
def test_a_pool_gives_up_on_a_cluster_that_stays_full(case, monkeypatch):
    model, rows, _ = case
    monkeypatch.setattr("nli_dist.cluster.scoring._WAIT_SECONDS", 1)
    with other_work(), pytest.raises(nli_dist.RunError, match="Waited 1 s for a free CPU"):
        list(nli_dist.predict(model, rows, cluster=True))


@pytest.mark.slow
def test_a_pool_keeps_the_order_and_takes_only_a_few_tables_ahead(case):
    taken = []

    def endless_tables():
        for number in itertools.count():
            taken.append(number)
            yield pa.table({"number": [number] * (number % 3)})  # Some tables are empty.

    def work(model, table):
        return table["number"].to_pylist()

    with closing(score_on_cluster(nli_dist.load_model(case[0]), work, endless_tables())) as results:
        assert list(itertools.islice(results, 30)) == [[number] * (number % 3) for number in range(30)]
        assert len(taken) <= 30 + 4 * local_cores()
    wait_for(lambda: free_resources()[0].get("CPU") == local_cores(), 60, "the actors to end")


@pytest.mark.slow
def test_a_failure_in_a_pool_is_a_short_run_error(case):
    with pytest.raises(nli_dist.RunError, match="Predicting on the cluster failed: division by zero") as kept:
        list(score_on_cluster(nli_dist.load_model(case[0]), lambda *_: 1 / 0, [pa.table({"number": [1]})]))
    wait_for(lambda: free_resources()[0].get("CPU") == local_cores(), 60, f"the actors to end after {kept.value}")


def loads_in(map_shards, shards):
    """Run a stage whose model is a random id, and return each shard's number, process and model, in order."""
    model = LoadOnce(uuid.uuid4)
    return list(map_shards(lambda indices: (*indices, os.getpid(), model()), shards, per_task=1, runs_model=True))


def test_the_local_backend_loads_a_stages_model_once():
    numbers, _, models = zip(*loads_in(map_here, 12), strict=True)
    assert numbers == tuple(range(12)) and len(set(models)) == 1


@pytest.mark.slow
def test_a_stages_model_is_loaded_once_in_each_actor_also_where_other_work_holds_a_cpu(case):
    with other_work(leaving=1):
        numbers, processes, models = zip(*loads_in(map_shards, 12), strict=True)
    assert numbers == tuple(range(12)) and len(set(models)) == len(set(processes)) == 1
    wait_for(lambda: free_resources()[0].get("CPU") == local_cores(), 60, "the actors to end")
