"""The variable `NLI_DIST_MAX_NODES`, which lists the nodes that an autoscaling cluster has at its largest.

Ray does not tell a job this, so `submit` sets the variable from the Kubernetes manifest. For example,
`4x8cpu,2x4cpu+1gpu` means four nodes with 8 CPUs each, and two nodes with 4 CPUs and one GPU each.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from nli_dist.errors import InputError

MAX_NODES = "NLI_DIST_MAX_NODES"
RUNS_TO_ASK_FOR = 4
"""With `concurrency: auto`, room for this many runs is requested if the cluster's limits are not known."""
_MAX_GROUP_SIZE = 1000
"""Larger groups are cut to this size, because KubeRay's default maximum is 2³¹ − 1 nodes."""
_GROUP = re.compile(r"(\d{1,10})x(\d{1,5})cpu(?:\+(\d{1,3})gpu)?")


class NodeGroup(NamedTuple):
    """A number of identical nodes, with the CPUs and GPUs that each one has."""

    nodes: int
    cpus: int
    gpus: int = 0


def format_max_nodes(groups: Iterable[NodeGroup]) -> str:
    """Return the value of `NLI_DIST_MAX_NODES` that describes these groups."""
    return ",".join(f"{nodes}x{cpus}cpu{f'+{gpus}gpu' if gpus else ''}" for nodes, cpus, gpus in groups)


def max_nodes() -> list[dict[str, float]]:
    """Return the resources of each node in `NLI_DIST_MAX_NODES`, or an empty list if the variable is not set."""
    resources: list[dict[str, float]] = []
    for text in filter(None, os.environ.get(MAX_NODES, "").lower().replace(" ", "").split(",")):
        if not (group := _GROUP.fullmatch(text)):
            raise InputError(f"{MAX_NODES} has '{text}'. Write groups of nodes as in 4x8cpu,2x4cpu+1gpu.")
        nodes, cpus, gpus = map(int, group.groups("0"))
        resources += [{"CPU": cpus, "GPU": gpus}] * min(nodes, _MAX_GROUP_SIZE)
    return resources
