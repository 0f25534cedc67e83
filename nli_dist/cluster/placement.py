"""Decide how many workers a run has and what each one reserves, and ask the autoscaler for any missing nodes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import ray

from nli_dist.cluster.autoscaler import Outcome, request_resources
from nli_dist.cluster.connection import is_private
from nli_dist.cluster.private_cluster import CORES_RESOURCE
from nli_dist.cluster.ray_internals import draining_nodes
from nli_dist.config.max_nodes import RUNS_TO_ASK_FOR, max_nodes
from nli_dist.config.schema import Config, ScaleSection
from nli_dist.errors import InputError, RunError
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

Nodes = Sequence[Mapping[str, float]]
"""The Ray resources of each node, such as `{"CPU": 8, "GPU": 1}`."""

_MIN_ROWS_PER_CPU_WORKER = 16
_MAX_THREADS_PER_GPU_WORKER = 4
_BYTES_PER_RUN = 3e9  # the memory that Ray Train's processes take for one small run
_jobs_without_gpus: set[str] = set()  # the autoscaler takes seconds to refuse, so a search asks it only once


@dataclass(frozen=True)
class Placement:
    """The number of a run's workers, and the resources of each."""

    workers: int
    use_gpu: bool
    cpus: int
    """The number of CPUs that each worker reserves in Ray."""
    threads: int
    """The number of threads that torch uses in each worker."""
    reasons: tuple[str, ...] = field(default=(), compare=False)
    """Sentences that tell the user what `auto` chose for `scale.use_gpu` and `scale.workers`."""

    def __str__(self) -> str:
        each = f"{counted(self.cpus, 'CPU')}{' and 1 GPU' if self.use_gpu else ''}"
        return f"{counted(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"

    @property
    def resources(self) -> dict[str, float]:
        """The Ray resources that one worker reserves."""
        return {"CPU": self.cpus, "GPU": 1} if self.use_gpu else {"CPU": self.cpus}

    def slots(self, nodes: Nodes) -> int:
        """Return how many such workers fit on the nodes."""
        return sum(int(min(node.get(name, 0) // each for name, each in self.resources.items())) for node in nodes)

    def explain(self) -> None:
        """Tell the user what `auto` chose, and why."""
        if self.reasons:
            logger.info("A run gets %s. %s", self, " ".join(self.reasons))


def node_resources() -> list[Mapping[str, float]]:
    """Return the resources of each node that can take new work."""
    leaving = draining_nodes()
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in leaving]


def place(config: Config, nodes: Nodes, runs: int = 1) -> Placement:
    """Return the placement of a run on these nodes, which `runs` such runs share.

    With `scale.workers=auto`, there is a worker for each GPU, or else for each node that has CPUs.
    """
    scale = config.scale
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    use_gpu = gpus > 0 if scale.use_gpu == "auto" else scale.use_gpu
    if scale.precision == "fp16" and not use_gpu:
        raise InputError("scale.precision=fp16 needs GPUs, and the cluster has none.")
    cores = [int(_cores(node)) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    reasons: tuple[str, ...] = ()
    if scale.workers == "auto":
        available, min_rows = (gpus, 1) if use_gpu else (len(cores), _MIN_ROWS_PER_CPU_WORKER)
        usable = min(available, config.train.batch_size // min_rows)
        workers = max(1, usable // runs)
        reason = f"scale.workers=auto found {counted(available, 'GPU' if use_gpu else 'node')}"
        if runs > 1:
            reason += f" for {runs} runs at once"
        if max(usable, 1) < available:
            reason += f", but each worker needs at least {counted(min_rows, 'row')} of a batch"
        reasons = (f"{reason}.",)
    else:
        workers = scale.workers
    if scale.cpus_per_worker != "auto":
        return Placement(workers, use_gpu, scale.cpus_per_worker, scale.cpus_per_worker, reasons)
    # This is the largest number of cores that every worker can have. A worker's cores are all on one node.
    share = next((n for n in range(max(cores), 0, -1) if sum(c // n for c in cores) >= workers * runs), 1)
    cpus, threads = (1, min(share, _MAX_THREADS_PER_GPU_WORKER)) if use_gpu else (share, share)
    return Placement(workers, use_gpu, cpus, threads, reasons)


def fit_or_explain(config: Config, runs: int = 1) -> Placement:
    """Return the run's placement, after waiting up to `scale.wait_seconds` for any nodes that it lacks.

    `runs` is the number of such runs that share the cluster. If the run does not fit, the error says what is missing.
    """
    config, device_reasons = _resolve_use_gpu(config)
    largest = _largest_cluster(config)
    wanted = place(config, largest or node_resources(), runs)
    if largest and wanted.slots(largest) < wanted.workers:
        raise _too_small_error(wanted, f"has at most {describe(largest)}")
    outcome = _request(wanted, config.scale.wait_seconds, ignore_refusal=bool(largest))
    placement = wanted if largest and outcome is Outcome.READY else place(config, node_resources(), runs)
    if placement.slots(node_resources()) < placement.workers:
        if outcome is Outcome.REFUSED:
            raise _too_small_error(wanted, f"has {describe(node_resources())}, and cannot grow to that")
        raise _timeout_error(wanted, config)
    if outcome is Outcome.TIMED_OUT:
        logger.warning(
            "The cluster did not grow to %s within scale.wait_seconds, so the run has %s.", wanted, placement
        )
    return replace(placement, reasons=device_reasons + placement.reasons)


def refit(config: Config, runs: int, before: Placement) -> Placement:
    """Return a new placement for a run that has lost a worker.

    The run goes on with the remaining nodes if its settings allow that. Otherwise it waits for new nodes.
    """
    config = _with_use_gpu(config, before.use_gpu)
    wanted = place(config, node_resources(), runs)
    if _request(wanted, config.scale.wait_seconds, ignore_refusal=True) is not Outcome.READY:
        raise _timeout_error(wanted, config)
    return place(config, node_resources(), runs)


def runs_at_once(configs: Sequence[Config], wanted: int, is_explicit: bool, limit: int | None = None) -> int:
    """Return how many of these runs can train at the same time, and tell the user if that is fewer than `wanted`.

    `is_explicit` says whether the user chose `wanted`. `limit` is a further upper bound.
    """
    runs = min(wanted, limit or wanted)
    for config in {config.scale.model_dump_json(): config for config in configs}.values():
        runs = _runs_that_fit(config, runs, is_explicit)
    if runs < wanted:
        level = logging.WARNING if is_explicit else logging.INFO
        logger.log(level, "The cluster has room for %s at once.", counted(runs, "run"))
    fit_or_explain(configs[0], runs).explain()
    return runs


def _runs_that_fit(config: Config, wanted: int, is_explicit: bool) -> int:
    """Return how many runs with these settings fit on the cluster, or will fit once it has grown, up to `wanted`."""
    config, _ = _resolve_use_gpu(config)
    smallest = place(config, node_resources(), runs=10**6)  # with so many runs, `auto` gives each the least
    if not (largest := _largest_cluster(config)):
        runs = wanted if is_explicit else min(wanted, RUNS_TO_ASK_FOR)
        while runs and _request(smallest, config.scale.wait_seconds, runs) is Outcome.REFUSED:
            runs = runs * 3 // 4
    nodes = largest or node_resources()
    if not is_explicit:  # a private cluster may offer more CPUs than it has cores
        nodes = [{**node, "CPU": _cores(node)} for node in nodes]
    memory = sum(node.get("memory", 0) for node in nodes) or float("inf")
    fitting = smallest.slots(nodes) // smallest.workers
    return int(max(1, min(wanted, fitting, memory / _BYTES_PER_RUN)))


def ask_for_a_node(*, with_gpu: bool) -> None:
    """Wait until the cluster has a worker node, for a command that has no `scale` settings.

    With `with_gpu`, a GPU node is asked for first, and a CPU node only if none comes.
    """
    for use_gpu in (True, False) if with_gpu else (False,):
        if _request(Placement(1, use_gpu, 1, 1), ScaleSection().wait_seconds) is Outcome.READY:
            return


def describe(nodes: Nodes) -> str:
    """Return the size of a cluster in words, such as "8 CPUs and 1 GPU on 2 nodes"."""
    cpus, gpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU"))
    return f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"


def _cores(node: Mapping[str, float]) -> float:
    return node.get(CORES_RESOURCE, node.get("CPU", 0))


def _resolve_use_gpu(config: Config) -> tuple[Config, tuple[str, ...]]:
    """Replace `scale.use_gpu=auto` by true or false. Return the new settings, and the reason to tell the user."""
    if config.scale.use_gpu != "auto":
        return config, ()
    context = ray.get_runtime_context()
    largest, job = _largest_cluster(config), context.gcs_address + context.get_job_id()
    if largest or job in _jobs_without_gpus:
        use_gpu = any(node.get("GPU") for node in (*largest, *node_resources()))
    else:
        one_gpu = Placement(workers=1, use_gpu=True, cpus=1, threads=1)
        outcome = _request(one_gpu, config.scale.wait_seconds)
        if outcome is Outcome.TIMED_OUT:
            raise _timeout_error(one_gpu, config, " To do without GPUs, set scale.use_gpu=false.")
        use_gpu = outcome is Outcome.READY
        if not use_gpu:
            _jobs_without_gpus.add(job)
    found = "GPUs" if use_gpu else "no GPU" if is_private() else "no GPU, and none that the cluster can add"
    return _with_use_gpu(config, use_gpu), (f"scale.use_gpu=auto found {found}.",)


def _with_use_gpu(config: Config, use_gpu: bool) -> Config:
    return config.model_copy(update={"scale": config.scale.model_copy(update={"use_gpu": use_gpu})})


def _largest_cluster(config: Config) -> Nodes:
    """Return the nodes that the run could use if the cluster grew to its limit, or none if that limit is unknown."""
    nodes = [] if is_private() else max_nodes()
    cpu_nodes = [node for node in nodes if not node["GPU"]]
    # A run on CPUs starts no GPU node, unless the cluster has no other kind.
    return cpu_nodes if cpu_nodes and config.scale.use_gpu is False else nodes


def _request(placement: Placement, seconds: float, runs: int = 1, *, ignore_refusal: bool = False) -> Outcome:
    """Ask the autoscaler for the nodes that `runs` such placements need, and wait up to `seconds` for them."""
    count = placement.workers * runs

    def is_ready() -> bool:
        return placement.slots(node_resources()) >= count

    if is_private():
        return Outcome.READY if is_ready() else Outcome.REFUSED
    return request_resources([placement.resources] * count, is_ready, seconds, ignore_refusal=ignore_refusal)


def _too_small_error(wanted: Placement, size: str) -> InputError:
    return InputError(f"The run needs {wanted}, but the cluster {size}. Change scale.* or add nodes.")


def _timeout_error(wanted: Placement, config: Config, advice: str = "") -> RunError:
    return RunError(
        f"Waited scale.wait_seconds={config.scale.wait_seconds:g} for {wanted}, and the cluster still has "
        f"{describe(node_resources())}.{advice}"
    )
