"""Whether every node of the cluster sees a run's files."""

import uuid
from collections.abc import Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nli_dist.errors import InputError
from nli_dist.io.storage import Location


def check_visible(written: Mapping[str, Location], read: Mapping[str, Location]) -> None:
    """Make sure that every other node sees these places, named by their settings, as the driver does."""
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        return
    markers = {key: place / f".visible-{uuid.uuid4().hex}" for key, place in written.items()}
    try:
        for marker in markers.values():
            marker.write(b"")
        look = ray.remote(num_cpus=0, max_retries=0)(_unseen)
        answers = [
            look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                markers | dict(read)
            )
            for node in others
        ]
        for node, answer in zip(others, answers, strict=True):
            try:
                unseen = ray.get(answer)
            except (
                ray.exceptions.TaskUnschedulableError,
                ray.exceptions.NodeDiedError,
                ray.exceptions.WorkerCrashedError,
            ):
                continue  # the node has just left
            if unseen:
                place = {**written, **read}[unseen]
                advice = (
                    "Use an s3:// URI, or a disk that all nodes mount."
                    if place.is_local
                    else "Give every node the S3 credentials."
                )
                raise InputError(
                    f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) cannot see {unseen}={place}. {advice}"
                )
    finally:
        for marker in markers.values():
            marker.delete()


def _unseen(places: Mapping[str, Location]) -> str | None:
    for key, place in places.items():
        try:
            if not place.exists():
                return key
        except OSError:
            return key
    return None
