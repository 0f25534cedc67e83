"""Ask Ray's autoscaler for nodes, and wait until they arrive or it says that they never will."""

import enum
import time
from collections.abc import Callable, Mapping, Sequence

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from nli_dist.cluster.ray_internals import has_autoscaler, is_infeasible


class Outcome(enum.Enum):
    """How a request for resources ended."""

    READY = enum.auto()
    """The cluster has the resources."""
    REFUSED = enum.auto()
    """The cluster has no autoscaler, or the autoscaler cannot add such nodes."""
    TIMED_OUT = enum.auto()
    """The nodes did not arrive in time."""


def request_resources(
    bundles: Sequence[Mapping[str, float]], is_ready: Callable[[], bool], seconds: float, *, ignore_refusal: bool
) -> Outcome:
    """Ask for the resources in `bundles`, and wait up to `seconds` until `is_ready()` is true.

    The request is a placement group, since Ray Data and Ray Train overwrite a request made through the autoscaler's SDK.
    """
    if is_ready():
        return Outcome.READY
    if not (ignore_refusal or has_autoscaler()):
        return Outcome.REFUSED
    resource = "GPU" if "GPU" in bundles[0] else "CPU"
    deadline = time.monotonic() + seconds
    request = placement_group([dict(bundle) for bundle in bundles])
    try:
        while not is_ready():
            # The autoscaler also calls a request infeasible if it would fit once other work has ended.
            if not ignore_refusal and is_infeasible(request) and not _is_in_use(resource):
                return Outcome.REFUSED
            if time.monotonic() > deadline:
                return Outcome.TIMED_OUT
            time.sleep(0.5)
    finally:
        remove_placement_group(request)
    return Outcome.READY


def _is_in_use(resource: str) -> bool:
    return ray.available_resources().get(resource, 0) < ray.cluster_resources().get(resource, 0)
