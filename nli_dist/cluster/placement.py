"""Fitting a run to the cluster: how many workers, and on what. Nodes that are missing are asked for."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import ray

from nli_dist.cluster.autoscaler import Answer, ask_for
from nli_dist.cluster.connection import EMBEDDED_RESOURCE, is_private
from nli_dist.config.max_nodes import RUNS_TO_ASK_FOR, max_nodes
from nli_dist.config.schema import Config, ScaleSection
from nli_dist.errors import InputError, RunError
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

Nodes = Sequence[Mapping[str, float]]

_CPU_ROWS_PER_WORKER = 16
_BYTES_PER_RUN = 3e9  # Ray Train's processes for one small run
_jobs_without_gpus: set[str] = set()  # the autoscaler takes seconds to refuse, so a search asks it only once


@dataclass(frozen=True)
class Placement:
    workers: int
    use_gpu: bool
    cpus: int
    """Reserved for each worker."""
    threads: int
    reasons: tuple[str, ...] = field(default=(), compare=False)
    """A sentence for each of `scale.use_gpu` and `scale.workers` that was `auto`."""

    def __str__(self) -> str:
        each = f"{counted(self.cpus, 'CPU')}{' and 1 GPU' if self.use_gpu else ''}"
        return f"{counted(self.workers, 'worker')} with {each}{' each' * (self.workers > 1)}"

    @property
    def resources(self) -> dict[str, float]:
        """Of one worker."""
        return {"CPU": self.cpus, "GPU": 1} if self.use_gpu else {"CPU": self.cpus}

    def slots(self, nodes: Nodes) -> int:
        """How many such workers the nodes hold."""
        return sum(int(min(node.get(name, 0) // each for name, each in self.resources.items())) for node in nodes)

    def explain(self) -> None:
        """Tell the user what `auto` chose, and why."""
        if self.reasons:
            logger.info("A run gets %s. %s", self, " ".join(self.reasons))


def node_resources() -> list[Mapping[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def place(config: Config, nodes: Nodes, runs: int = 1) -> Placement:
    """Settle `auto`: every GPU if there are any, else one worker on each node with CPUs. `runs` share the cluster."""
    scale = config.scale
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    use_gpu = gpus > 0 if scale.use_gpu == "auto" else scale.use_gpu
    if scale.precision == "fp16" and not use_gpu:
        raise InputError("scale.precision=fp16 needs GPUs, and the cluster has none.")
    cores = [int(node.get(EMBEDDED_RESOURCE, node.get("CPU", 0))) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    offered, rows = (gpus, 1) if use_gpu else (len(cores), _CPU_ROWS_PER_WORKER)
    most = min(offered, config.train.batch_size // rows)
    workers = max(1, most // runs) if scale.workers == "auto" else scale.workers
    reason = f"scale.workers=auto found {counted(offered, 'GPU' if use_gpu else 'node')}"
    reason += f", but gives no worker under {counted(rows, 'row')} of a batch" * (max(most, 1) < offered)
    reasons = (f"{reason}{f', for {runs} runs at once' * (runs > 1)}.",) * (scale.workers == "auto")
    if scale.cpus_per_worker != "auto":
        return Placement(workers, use_gpu, scale.cpus_per_worker, scale.cpus_per_worker, reasons)
    # The most cores that all workers can have alike. A worker never spans nodes.
    share = next((n for n in range(max(cores), 0, -1) if sum(c // n for c in cores) >= workers * runs), 1)
    return Placement(workers, use_gpu, *((1, min(share, 4)) if use_gpu else (share, share)), reasons)


def fit_or_explain(config: Config, runs: int = 1) -> Placement:
    """The run's placement, once the cluster has the nodes for it. They have `scale.wait_seconds` to arrive."""
    config, device_reasons = _with_device(config)
    largest = _largest(config)
    wanted = place(config, largest or node_resources(), runs)
    if largest and wanted.slots(largest) < wanted.workers:
        raise InputError(_too_small(wanted, f"has at most {describe(largest)}"))
    answer = _ask(wanted, config.scale.wait_seconds, insist=bool(largest))
    placement = wanted if largest and answer is Answer.THERE else place(config, node_resources(), runs)
    if placement.slots(node_resources()) < placement.workers:
        if answer is Answer.REFUSED:
            raise InputError(_too_small(wanted, f"has {describe(node_resources())}, and cannot grow to that"))
        raise _late(wanted, config)
    if answer is Answer.LATE:
        logger.warning(
            "The cluster did not grow to %s within scale.wait_seconds, so the run has %s.", wanted, placement
        )
    return replace(placement, reasons=device_reasons + placement.reasons)


def refit(config: Config, runs: int, before: Placement) -> Placement:
    """After a loss: on the nodes that are left if the settings allow it, and otherwise once others have come."""
    config = _on(config, use_gpu=before.use_gpu)
    wanted = place(config, node_resources(), runs)
    if _ask(wanted, config.scale.wait_seconds, insist=True) is not Answer.THERE:
        raise _late(wanted, config)
    return place(config, node_resources(), runs)


def runs_at_once(configs: Sequence[Config], wanted: int, is_explicit: bool, limit: int | None = None) -> int:
    """How many of these runs the cluster holds or grows to hold, up to `wanted` and `limit`. The user is told."""
    runs = min(wanted, limit or wanted)
    for config in {config.scale.model_dump_json(): config for config in configs}.values():
        runs = _runs_held(config, runs, is_explicit)
    if runs < wanted:
        say = logger.warning if is_explicit else logger.info
        say("The cluster has room for %s at once.", counted(runs, "run"))
    fit_or_explain(configs[0], runs).explain()
    return runs


def _runs_held(config: Config, wanted: int, is_explicit: bool) -> int:
    """A private cluster may offer more CPUs than there are cores. They count only if the user named the number."""
    config, _ = _with_device(config)
    smallest = place(config, node_resources(), runs=10**6)
    if not (largest := _largest(config)):
        runs = wanted if is_explicit else min(wanted, RUNS_TO_ASK_FOR)
        while runs and _ask(smallest, config.scale.wait_seconds, runs) is Answer.REFUSED:
            runs = runs * 3 // 4
    nodes = largest or node_resources()
    cores = [{**node, "CPU": node.get(EMBEDDED_RESOURCE, node.get("CPU", 0))} for node in nodes]
    memory = sum(node.get("memory", 0) for node in nodes) or float("inf")
    held = smallest.slots(nodes if is_explicit else cores) // smallest.workers
    return int(max(1, min(wanted, held, memory / _BYTES_PER_RUN)))


def ask_for_a_node(*, with_gpu: bool) -> None:
    """For a command that has no `scale` settings, on a cluster that may be empty. A CPU will do if there is no GPU."""
    for use_gpu in (True, False) if with_gpu else (False,):
        if _ask(Placement(1, use_gpu, 1, 1), ScaleSection().wait_seconds) is Answer.THERE:
            return


def describe(nodes: Nodes) -> str:
    cpus, gpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU"))
    return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"


def _with_device(config: Config) -> tuple[Config, tuple[str, ...]]:
    """The settings with `scale.use_gpu` settled, and why, if it was `auto`."""
    if config.scale.use_gpu != "auto":
        return config, ()
    largest, job = _largest(config), ray.get_runtime_context().gcs_address + ray.get_runtime_context().get_job_id()
    if largest or job in _jobs_without_gpus:
        use_gpu = any(node.get("GPU") for node in (*largest, *node_resources()))
    else:
        one = Placement(1, True, 1, 1)
        if (answer := _ask(one, config.scale.wait_seconds)) is Answer.LATE:
            raise _late(one, config, " To do without GPUs, set scale.use_gpu=false.")
        if not (use_gpu := answer is Answer.THERE):
            _jobs_without_gpus.add(job)
    found = "GPUs" if use_gpu else "no GPU" if is_private() else "no GPU, and none that the cluster can add"
    return _on(config, use_gpu=use_gpu), (f"scale.use_gpu=auto found {found}.",)


def _on(config: Config, *, use_gpu: bool) -> Config:
    return config.model_copy(update={"scale": config.scale.model_copy(update={"use_gpu": use_gpu})})


def _largest(config: Config) -> Nodes:
    """The nodes that the run may have, if that is known. A run on CPUs starts no GPU node while there are others."""
    nodes = [] if is_private() else max_nodes()
    return ([node for node in nodes if not node["GPU"]] if config.scale.use_gpu is False else []) or nodes


def _ask(placement: Placement, seconds: float, runs: int = 1, *, insist: bool = False) -> Answer:
    count = placement.workers * runs

    def are_there() -> bool:
        return placement.slots(node_resources()) >= count

    if is_private():
        return Answer.THERE if are_there() else Answer.REFUSED
    return ask_for([placement.resources] * count, are_there, seconds, insist=insist)


def _too_small(wanted: Placement, size: str) -> str:
    return f"The run needs {wanted}, but the cluster {size}. Change scale.* or add nodes."


def _late(wanted: Placement, config: Config, advice: str = "") -> RunError:
    return RunError(
        f"Waited scale.wait_seconds={config.scale.wait_seconds:g} for {wanted}, and the cluster still has "
        f"{describe(node_resources())}.{advice}"
    )
