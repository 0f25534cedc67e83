"""Check that every node of the cluster can see a run's files."""

import uuid
from collections.abc import Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nli_dist.errors import CREDENTIALS, InputError
from nli_dist.io.storage import Location


def check_visible(written: Mapping[str, Location], read: Mapping[str, Location]) -> None:
    """Raise an `InputError` if another node cannot see one of these locations. The keys name them in the message.

    The locations in `read` only have to exist on each node. The driver puts a marker file in each folder of `written`,
    so that a node's own folder with the same path is not mistaken for the shared one.
    """
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        return
    markers = {key: place / f".visible-{uuid.uuid4().hex}" for key, place in written.items()}
    try:
        for marker in markers.values():
            marker.write(b"")
        check = ray.remote(num_cpus=0, max_retries=0)(_first_missing)
        answers = [
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                markers | dict(read)
            )
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            try:
                missing = ray.get(answer)
            except (
                ray.exceptions.TaskUnschedulableError,
                ray.exceptions.NodeDiedError,
                ray.exceptions.WorkerCrashedError,
            ):
                continue  # The node has just left the cluster.
            if missing:
                place = {**written, **read}[missing]
                advice = (
                    "Use an s3:// URI, a gs:// or az:// one, or a disk that all nodes mount."
                    if place.is_local
                    else f"Let every node log in: {CREDENTIALS[place.scheme]}."
                )
                name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
                raise InputError(f"The node {name} cannot see {missing}={place}. {advice}")
    finally:
        for marker in markers.values():
            marker.delete()


def _first_missing(places: Mapping[str, Location]) -> str | None:
    """Return the key of the first location that this node cannot see, if there is one."""
    for key, place in places.items():
        try:
            if not place.exists():
                return key
        except OSError:
            return key
    return None
