import pytest

from nli_dist.config.schema import Config
from nli_dist.runtime.cluster import EMBEDDED_RESOURCE
from nli_dist.runtime.placement import Placement, place

HEAD, GPU_NODE = {"memory": 1.0}, {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("scale", "nodes", "runs", "expected"),
    [
        ({}, [{"CPU": 8, EMBEDDED_RESOURCE: 8}], 1, Placement(1, False, 8, 8)),
        ({"workers": 2}, [{"CPU": 8, EMBEDDED_RESOURCE: 8}], 1, Placement(2, False, 4, 4)),
        ({"workers": 5}, [{"CPU": 5, EMBEDDED_RESOURCE: 2}], 1, Placement(5, False, 1, 1)),
        ({}, [HEAD, {"CPU": 4}, {"CPU": 6}], 1, Placement(2, False, 4, 4)),
        ({}, [HEAD, {"CPU": 4}, GPU_NODE, GPU_NODE], 1, Placement(8, True, 1, 4)),
        ({}, [GPU_NODE], 4, Placement(1, True, 1, 4)),
        ({"use_gpu": False, "workers": 2}, [GPU_NODE], 1, Placement(2, False, 16, 16)),
    ],
)
def test_auto_fits_the_cluster(scale, nodes, runs, expected):
    placement = place(Config.parse({"data": {"train": "x"}, "scale": scale}), nodes, runs)
    assert placement == expected and placement.slots(nodes) >= placement.workers * runs
