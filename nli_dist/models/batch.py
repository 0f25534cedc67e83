"""A packed batch as tensors on a device."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nli_dist.data.packing import Packed, Padding


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies to a GPU go through pinned memory, so the host does not wait for them."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(frozen=True)
class Moves:
    """`Padding`, on the device."""

    lengths: tuple[int, ...]
    pad: Tensor
    unpad: Tensor


@dataclass(frozen=True)
class Batch:
    """`Packed`, on the device. Its fields are described there."""

    rows: int
    ids: Tensor
    types: Tensor
    positions: Tensor
    soft_at: Tensor
    soft_rows: Tensor
    group_sizes: tuple[int, ...]
    real: Tensor
    tokens: Moves
    read: Tensor
    read_tokens: Moves
    readouts: int
    pool_from: Tensor
    pool_to: Tensor
    pool_weight: Tensor

    @staticmethod
    def of(packed: Packed, device: torch.device) -> "Batch":
        def move(value: Any) -> Any:
            if isinstance(value, Padding):
                return Moves(value.lengths, move(value.pad), move(value.unpad))
            return to_device(value, device) if isinstance(value, np.ndarray) else value

        return Batch(**{field.name: move(getattr(packed, field.name)) for field in fields(packed)})
