"""The local backend: one worker in the calling process, with DeepSpeed but without Ray."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from nli_dist.cluster.connection import local_cores
from nli_dist.config.schema import ScaleSection
from nli_dist.data.stages.workspace import map_here
from nli_dist.environment import environment
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.run.events import Callback, Event
from nli_dist.training.deepspeed_adapter import destroy_process_group
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.system import keeping_freed_memory
from nli_dist.training.worker import train_worker

_one_run_at_a_time = threading.Lock()
"""torch's process group, random numbers and thread count belong to the whole process."""


class LocalBackend:
    """A `Backend` that does everything in this process, and leaves the process as it found it."""

    map_shards = staticmethod(map_here)
    gpus_per_task = 0

    def check_visible(self, written: Mapping[str, Location], read: Mapping[str, Location]) -> None:
        """There is no other node, so there is nothing to check."""

    def train(self, run: PreparedRun, emit: Callback) -> None:
        with _as_worker(run.config.scale) as group:
            train_worker(run, group, channel=_DirectChannel(emit))


@dataclass(frozen=True)
class _DirectChannel:
    """A `Channel` that calls the callbacks at once."""

    emit: Callback
    seconds_between_reports = 0.2

    def report(self, events: Sequence[Event]) -> None:
        for event in events:
            self.emit(event)

    def should_stop(self, step: int) -> bool:
        return False

    def is_preempted(self) -> bool:
        return False  # This process is told by SIGTERM, which the worker handles itself.

    def check_open(self) -> None:
        """The worker is the calling process itself, so it cannot outlive its command."""


@contextmanager
def _as_worker(scale: ScaleSection) -> Iterator[Group]:
    """Set this process up as the only worker of a run, and undo that afterwards."""
    device = _choose_device(scale)
    # Without the interface's name, gloo and NCCL would listen on the machine's public address.
    loopback = "lo" if sys.platform == "linux" else "lo0"
    variables = {"LOCAL_RANK": str(device.index or 0), "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    with _one_run_at_a_time, environment(variables), torch.enable_grad(), ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(local_cores() if scale.cpus_per_worker == "auto" else scale.cpus_per_worker)
        if device.type == "cpu":
            undo.enter_context(keeping_freed_memory())
        if not dist.is_initialized():
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1
            )
            undo.callback(destroy_process_group, device)
        elif dist.get_world_size() > 1:
            raise InputError("This process is already one of several torch.distributed workers. Set scale.backend=ray.")
        yield Group(rank=0, size=1, device=device)


def _choose_device(scale: ScaleSection) -> torch.device:
    if scale.use_gpu is not False and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if scale.use_gpu is True or scale.precision == "fp16":
        setting = "scale.use_gpu=true" if scale.use_gpu is True else "scale.precision=fp16"
        raise InputError(f"{setting} needs GPUs, and this machine has none.")
    return torch.device("cpu")
