"""`NLI_DIST_MAX_NODES`: a cluster's nodes at its largest, which Ray does not tell a job.

`submit` sets it from a Kubernetes cluster's manifest. Four nodes of 8 CPUs and two of 4 CPUs and a GPU are written
`4x8cpu,2x4cpu+1gpu`.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from nli_dist.errors import InputError

MAX_NODES = "NLI_DIST_MAX_NODES"
RUNS_TO_ASK_FOR = 4
"""How many runs `concurrency: auto` asks room for, where the cluster's limits are not known."""
_MOST_IN_A_GROUP = 1000  # KubeRay's default maximum is 2³¹ − 1
_GROUP = re.compile(r"(\d{1,10})x(\d{1,5})cpu(?:\+(\d{1,3})gpu)?")


class NodeGroup(NamedTuple):
    nodes: int
    cpus: int
    gpus: int = 0


def max_nodes_text(groups: Iterable[NodeGroup]) -> str:
    return ",".join(f"{nodes}x{cpus}cpu{f'+{gpus}gpu' if gpus else ''}" for nodes, cpus, gpus in groups)


def max_nodes() -> list[dict[str, float]]:
    """Each node's CPUs and GPUs, by Ray's names. The list is empty if the variable is not set."""
    found: list[dict[str, float]] = []
    for text in filter(None, os.environ.get(MAX_NODES, "").lower().replace(" ", "").split(",")):
        if not (group := _GROUP.fullmatch(text)):
            raise InputError(f"{MAX_NODES} has '{text}'. Write groups of nodes as in 4x8cpu,2x4cpu+1gpu.")
        nodes, cpus, gpus = map(int, group.groups("0"))
        found += [{"CPU": cpus, "GPU": gpus}] * min(nodes, _MOST_IN_A_GROUP)
    return found
