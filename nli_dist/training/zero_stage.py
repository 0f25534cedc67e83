"""Choose a run's ZeRO stage. A higher stage needs less memory on each worker, but more communication between them."""

import math
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from nli_dist.config.schema import Config, ScaleSection
from nli_dist.models.lora import add_adapters
from nli_dist.models.pretrained import Architecture
from nli_dist.training.process_group import Group

_RESERVED_BYTES = 2e9
"""The memory that CUDA, NCCL and DeepSpeed's buffers take, or on a CPU the process itself."""
_ACTIVATION_BYTES = 34
"""In 16 bits, the backward pass needs this much for each token, layer and unit of width (Korthikanti et al., 2022)."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class ModelSize:
    trained: int
    """The number of trained parameters."""
    frozen: int
    """The number of frozen parameters, as with LoRA."""
    activation_bytes: float
    """The memory for the activations of one worker's part of a batch."""

    def state_bytes(self, stage: int, workers: int, *, offloaded: bool) -> float:
        """Return a worker's memory for weights, gradients and the optimizer's state. It is an upper bound for any precision."""
        weights, gradients, optimizer = (4 / workers if stage >= first else 4 for first in (3, 2, 1))
        return (self.trained + self.frozen) * weights + self.trained * (gradients + (0 if offloaded else 3 * optimizer))


def lowest_stage_that_fits(size: ModelSize, memory: float, scale: ScaleSection, workers: int) -> int:
    """Return the lowest stage that the settings allow and that fits in `memory` bytes, or else the highest one."""
    stages = range(1 if scale.offload_optimizer else 0, 3 if scale.compile else 4)
    # No stage divides the activations, and they are estimated from above. So they must not push a small model to stage 3.
    room = max(memory - _RESERVED_BYTES, memory / 2) - min(size.activation_bytes, memory / 3)
    fitting = (s for s in stages if size.state_bytes(s, workers, offloaded=scale.offload_optimizer) <= room)
    return next(fitting, stages[-1])


def choose_zero_stage(config: Config, architecture: Architecture, group: Group) -> int:
    """Return the stage for `scale.zero_stage`. Every worker must call this, and all get the same answer."""
    scale = config.scale
    if group.size == 1 and not scale.offload_optimizer:
        return 0  # There is no other worker to share anything with.
    if scale.zero_stage != "auto":
        return scale.zero_stage
    memory = min(group.gather(_memory_of_worker(group)))
    return lowest_stage_that_fits(_size_of(config, architecture, group), memory, scale, group.size)


def _size_of(config: Config, architecture: Architecture, group: Group) -> ModelSize:
    with torch.device("meta"):
        encoder = architecture.blank(config.data.max_length)
        add_adapters(encoder, config.lora)
    trained = sum(parameter.numel() for parameter in encoder.parameters() if parameter.requires_grad)
    frozen = sum(parameter.numel() for parameter in encoder.parameters()) - trained
    tokens = 2 * math.ceil(config.train.batch_size / group.size) * config.data.max_length  # LDCRN has two views.
    in_16_bits = _ACTIVATION_BYTES * tokens * encoder.width * architecture.config.num_hidden_layers
    may_be_fp32 = config.scale.precision == "fp32" or group.device.type == "cpu"
    return ModelSize(trained, frozen, in_16_bits * (2 if may_be_fp32 else 1))


def _memory_of_worker(group: Group) -> float:
    """Return the worker's GPU memory, or its share of the host's. Free memory is not used, since a resume must choose alike."""
    if group.device.type == "cuda":
        return torch.cuda.mem_get_info(group.device)[1]
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file says "max" if there is no limit.
            limits.append(int(Path(file).read_text()))
    return min(limits) / group.gather(socket.gethostname()).count(socket.gethostname())
