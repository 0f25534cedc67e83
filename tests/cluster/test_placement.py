import pytest

from nli_dist import InputError
from nli_dist.cluster.placement import Placement, place
from nli_dist.cluster.private_cluster import CORES_RESOURCE
from nli_dist.config.max_nodes import MAX_NODES, max_nodes
from nli_dist.config.schema import Config

HEAD, GPU_NODE = {"memory": 1.0}, {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("scale", "nodes", "runs", "expected"),
    [
        ({}, [{"CPU": 8, CORES_RESOURCE: 8}], 1, Placement(1, False, 8, 8)),
        ({"workers": 2}, [{"CPU": 8, CORES_RESOURCE: 8}], 1, Placement(2, False, 4, 4)),
        ({"workers": 5}, [{"CPU": 5, CORES_RESOURCE: 2}], 1, Placement(5, False, 1, 1)),
        ({}, [HEAD, {"CPU": 4}, {"CPU": 6}], 1, Placement(2, False, 4, 4)),
        ({}, [HEAD, {"CPU": 4}, GPU_NODE, GPU_NODE], 1, Placement(8, True, 1, 4)),
        ({}, [GPU_NODE], 4, Placement(1, True, 1, 4)),
        ({"use_gpu": False, "workers": 2}, [GPU_NODE], 1, Placement(2, False, 16, 16)),
    ],
)
def test_auto_fits_the_cluster(scale, nodes, runs, expected):
    placement = place(Config.parse({"data": {"train": "x"}, "scale": scale}), nodes, runs)
    assert placement == expected and placement.slots(nodes) >= placement.workers * runs


def test_auto_says_when_the_batch_limits_its_workers():
    placement = place(Config.parse({"data": {"train": "x"}, "train": {"batch_size": 32}}), [{"CPU": 4}] * 3)
    assert placement.workers == 2
    assert placement.reasons == (
        "scale.workers=auto found 3 nodes, but each worker needs at least 16 rows of a batch.",
    )


def test_the_largest_size_is_read_as_it_is_typed(monkeypatch):
    monkeypatch.setenv(MAX_NODES, "1x8CPU, 2 x 4cpu + 1GPU,")
    assert max_nodes() == [{"CPU": 8, "GPU": 0}, *[{"CPU": 4, "GPU": 1}] * 2]
    monkeypatch.setenv(MAX_NODES, "4")
    with pytest.raises(InputError, match="Write groups of nodes as in"):
        max_nodes()
