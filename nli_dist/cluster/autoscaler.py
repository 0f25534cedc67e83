"""Asking Ray's autoscaler for nodes, and hearing whether it can add them.

Ray has no public way to learn either a cluster's largest size or that a request can never be met. So this reads the
state that version 2 of the autoscaler reports, through private calls. `tests/runtime/test_autoscaler.py` runs them.
"""

import enum
import time
from collections.abc import Callable, Mapping, Sequence

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group


class Answer(enum.Enum):
    THERE = enum.auto()
    REFUSED = enum.auto()
    """The cluster has no autoscaler, or no such nodes to add."""
    LATE = enum.auto()


def ask_for(
    bundles: Sequence[Mapping[str, float]], are_there: Callable[[], bool], seconds: float, *, insist: bool = False
) -> Answer:
    """Ask for these resources, and wait until `are_there`. With `insist`, a refusal does not end the wait.

    The request is a placement group, since Ray Data and Ray Train overwrite whatever `request_resources` asks for.
    """
    if are_there():
        return Answer.THERE
    if not (insist or is_autoscaler_v2(fetch_from_server=True)):
        return Answer.REFUSED
    deadline, request = time.monotonic() + seconds, placement_group([dict(bundle) for bundle in bundles])
    try:
        while not are_there():
            if not insist and _is_refused(request) and not _is_in_use("GPU" if "GPU" in bundles[0] else "CPU"):
                return Answer.REFUSED
            if time.monotonic() > deadline:
                return Answer.LATE
            time.sleep(0.5)
    finally:
        remove_placement_group(request)
    return Answer.THERE


def _is_refused(request: PlacementGroup) -> bool:
    status = ray._raylet.GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(timeout_s=30)
    refused = GetClusterStatusReply.FromString(status).autoscaling_state.infeasible_gang_resource_requests
    return any(request.id.hex() in each.details for each in refused)


def _is_in_use(resource: str) -> bool:
    """The autoscaler also refuses what would fit once other work has ended."""
    return ray.available_resources().get(resource, 0) < ray.cluster_resources().get(resource, 0)
