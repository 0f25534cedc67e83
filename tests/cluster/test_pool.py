import logging
import threading
from contextlib import contextmanager

import pytest

import nli_dist
from nli_dist.cluster.connection import connect
from nli_dist.cluster.placement import Placement
from nli_dist.cluster.scoring import fit_copies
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
def test_no_copy_spans_nodes_or_lacks_a_cpu(free, with_gpu, expected):
    assert fit_copies(free, with_gpu=with_gpu) == expected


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
