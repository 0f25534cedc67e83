"""Connect to Ray: to the cluster that `RAY_ADDRESS` names, or else to a private cluster on this machine.

Importing this module does not import Ray, so a command that needs no cluster starts quickly.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from nli_dist.cluster.private_cluster import CORES_RESOURCE, prepare_private_cluster
from nli_dist.cluster.ray_log import open_ray_log
from nli_dist.environment import environment
from nli_dist.errors import InputError, refuse_secret
from nli_dist.io.storage import Location

CPU_WORKER_ENV = {
    # By default glibc returns large blocks to the kernel, so each step would page its tensors in again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    # glibc's caches of small blocks keep large free blocks from merging, so the heap would grow with each new batch
    # shape. `hugetlb=1` asks for transparent huge pages.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1",
    # oneDNN and torch each cache 1,024 kernels, which fragment the heap in the same way and are seldom reused.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
}
"""The environment variables that tune memory allocation in a worker that trains on CPUs."""
NO_GPU_ENV = {"CUDA_VISIBLE_DEVICES": ""}
"""The environment of a task or actor that reserves no GPU. Ray would let it use the GPUs of the training workers."""

# Ray reads these when it is imported, in the driver and in each worker.
_RAY_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S": "1",  # Some clouds give only 30 seconds' notice.
}


def local_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_connected() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and ray.is_initialized()


def is_private() -> bool:
    """Return whether the connected cluster, or else the one that `connect` would use, is a private cluster."""
    if is_connected():
        return CORES_RESOURCE in sys.modules["ray"].cluster_resources()
    return _cluster_address() is None


@contextmanager
def connect(log: Location | None, workers: int = 0) -> Iterator[None]:
    """Stay connected to Ray within the block. A connection that is already open is used, and is left open.

    Args:
        log: The file that takes Ray's output, and all of `sys.stdout` and `sys.stderr` within the block. If it is
            None, Ray's output is dropped and those streams are left alone.
        workers: The number of CPU training workers that a private cluster must have room for.
    """
    if is_connected():
        yield
        return
    if address := _cluster_address():
        _check_address(address)
    with (
        open_ray_log(log) as stream,
        environment(_RAY_ENV),
        nullcontext() if address else prepare_private_cluster() as private,
    ):
        from nli_dist.cluster import driver  # this imports Ray, which reads the environment that was just set

        try:
            if private:
                driver.start(private, stream, local_cores(), workers)
            else:
                driver.join(str(address), stream, _RAY_ENV)
            yield
        finally:
            driver.disconnect()


def _cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def _check_address(address: str) -> None:
    refuse_secret("RAY_ADDRESS", address, "set RAY_AUTH_TOKEN")
    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(
            f"RAY_ADDRESS is a {address.split(':')[0]}:// address. To train from outside a cluster, use `nli-dist submit "
            "--to ADDRESS`; on one of its nodes, set RAY_ADDRESS to `auto` or to the head's HOST:6379."
        )
