"""What runs in each Ray Train worker."""

import ctypes
import sys

import ray.train
import ray.train.torch
import torch

from nli_dist.runtime.passes import stream_rows
from nli_dist.training.group import Group
from nli_dist.training.job import Job
from nli_dist.training.worker import work

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def join_group(threads: int) -> Group:
    torch.set_num_threads(threads)
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    if device.type == "cpu":
        _keep_freed_memory()
    return Group(context.get_world_rank(), context.get_world_size(), device)


def run_worker(job: Job, threads: int) -> None:
    work(job, join_group(threads), stream_rows)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault its tensors' pages in anew."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
