"""Tune a worker's memory allocator, and measure its use of the CPU, memory and GPU."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from nli_dist.environment import environment

_MEGABYTE = 1e6
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # These are from glibc's malloc.h.


def release_free_memory() -> None:
    """Return the heap's unused pages to the system. A CPU worker keeps them all, which helps only during its steps."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def return_large_blocks() -> None:
    """From now on, return freed blocks of 4 MiB or more to the system. This saves memory, but makes steps slower."""
    _set_allocator({_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**22})


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within the block, keep freed memory for reuse. Otherwise each step would get its tensors' pages from the kernel anew.

    Ray's CPU workers get the same from `CPU_WORKER_ENV`, which only a new process can be given.
    """
    _set_allocator({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})
    try:
        with environment({"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32", "LRU_CACHE_CAPACITY": "32"}):
            yield
    finally:  # These are the highest values that glibc's automatic adjustment of the thresholds reaches.
        _set_allocator({_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26})
        release_free_memory()


def _set_allocator(options: dict[int, int]) -> None:
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in options.items():
            mallopt(option, value)


class SystemSampler:
    """Measures this worker's use of resources, under the names of MLflow's system metrics."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._process = psutil.Process()

    def sample(self) -> dict[str, float]:
        values = {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_percentage": psutil.virtual_memory().percent,
            "process_memory_megabytes": self._process.memory_info().rss / _MEGABYTE,
        }
        if self._device.type == "cuda":
            values["gpu_memory_usage_megabytes"] = torch.cuda.memory_allocated(self._device) / _MEGABYTE
            values["gpu_peak_memory_megabytes"] = torch.cuda.max_memory_allocated(self._device) / _MEGABYTE
            with suppress(Exception):  # NVML has no figures for some devices, such as MIG slices.
                values["gpu_utilization_percentage"] = torch.cuda.utilization(self._device)
                values["gpu_power_usage_watts"] = torch.cuda.power_draw(self._device) / 1000
        return values
