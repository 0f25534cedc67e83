"""Fitting a run to the cluster: how many workers, on what, and whether they can all see the run's files."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nli_dist.config.schema import Config
from nli_dist.errors import InputError, RunError
from nli_dist.runtime.cluster import EMBEDDED_RESOURCE
from nli_dist.storage import Location

_CPU_ROWS_PER_WORKER = 16
_BYTES_PER_RUN = 3e9  # Ray Train's processes for one small run


@dataclass(frozen=True)
class Placement:
    workers: int
    use_gpu: bool
    cpus: int
    """Reserved for each worker."""
    threads: int

    def __str__(self) -> str:
        each = f"{self.cpus} CPU{'s' * (self.cpus > 1)}{' and 1 GPU' if self.use_gpu else ''}"
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}{' each' * (self.workers > 1)}"

    def slots(self, nodes: list[Mapping[str, float]]) -> int:
        """How many such workers the nodes hold."""
        return sum(
            int(min(node.get("CPU", 0) // self.cpus, node.get("GPU", 0) if self.use_gpu else float("inf")))
            for node in nodes
        )


def node_resources() -> list[Mapping[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def place(config: Config, nodes: list[Mapping[str, float]], runs: int = 1) -> Placement:
    """Settle `auto`: every GPU if there are any, else one worker on each node with CPUs. `runs` share the cluster."""
    scale = config.scale
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    use_gpu = gpus > 0 if scale.use_gpu == "auto" else scale.use_gpu
    if scale.precision == "fp16" and not use_gpu:
        raise InputError("scale.precision=fp16 needs GPUs, and the cluster has none.")
    cores = [int(node.get(EMBEDDED_RESOURCE, node.get("CPU", 0))) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    most = (
        min(gpus, config.train.batch_size)
        if use_gpu
        else min(len(cores), config.train.batch_size // _CPU_ROWS_PER_WORKER)
    )
    workers = max(1, most // runs) if scale.workers == "auto" else scale.workers
    if scale.cpus_per_worker != "auto":
        return Placement(workers, use_gpu, scale.cpus_per_worker, scale.cpus_per_worker)
    # The most cores that all workers can have alike. A worker never spans nodes.
    share = next((n for n in range(max(cores), 0, -1) if sum(c // n for c in cores) >= workers * runs), 1)
    return Placement(workers, use_gpu, 1, min(share, 4)) if use_gpu else Placement(workers, use_gpu, share, share)


def _node_types() -> list[Mapping[str, float]]:
    """The nodes of the cluster at its largest, by its autoscaler's settings."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [dict(group.resources) for group in groups for _ in range(group.max_count if group.max_count >= 0 else 1000)]


def fit_or_explain(config: Config, runs: int = 1, patience: float = 0) -> Placement:
    """The run's placement. Waits up to `patience` seconds for missing nodes, unless an autoscaler will add them."""
    deadline = time.monotonic() + patience
    while True:
        nodes, largest = node_resources(), _node_types()
        wants_gpu = config.scale.use_gpu is not False and any(node.get("GPU") for node in largest)
        known = nodes if any(node.get("GPU" if wants_gpu else "CPU") for node in nodes) else largest or nodes
        placement = place(config, known, runs)
        if placement.slots(nodes) < placement.workers and largest:
            placement = place(config, largest, runs)
        if max(placement.slots(nodes), placement.slots(largest)) >= placement.workers:
            return placement
        if time.monotonic() >= deadline or any(EMBEDDED_RESOURCE in node for node in nodes):
            error = RunError if patience else InputError
            raise error(
                f"The run needs {placement}, but the cluster has {describe(largest or nodes)}. Change scale.* or add nodes."
            )
        time.sleep(1)


def runs_at_once(config: Config, wanted: int, oversubscribe: bool) -> int:
    """How many such runs the cluster holds at its largest, up to `wanted`.

    A private cluster may offer more CPUs than there are cores. Only `oversubscribe` counts them.
    """
    nodes = _node_types() or node_resources()
    placement = place(config, nodes, runs=10**6)  # the smallest that the settings allow
    cores: list[Mapping[str, float]] = [
        {**node, "CPU": node.get(EMBEDDED_RESOURCE, node.get("CPU", 0))} for node in nodes
    ]
    memory = sum(node.get("memory", 0) for node in nodes) or float("inf")
    return int(
        max(
            1,
            min(
                wanted, placement.slots(nodes if oversubscribe else cores) // placement.workers, memory / _BYTES_PER_RUN
            ),
        )
    )


def describe(nodes: list[Mapping[str, float]]) -> str:
    cpus, gpus = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
    return f"{cpus:g} CPUs and {gpus:g} GPUs on {len(nodes)} node{'s' * (len(nodes) > 1)}"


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
