"""The tensor versions of the packed batches that `nli_dist.data.packing` makes, on a device."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nli_dist.data.packing import Packed, Padding, Tier


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to a device. A copy to a GPU goes through pinned memory, so that the host does not wait for it."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(frozen=True)
class Moves:
    """The tensor version of `packing.Padding`: the indices that pad and unpad tokens for attention."""

    lengths: tuple[int, ...]
    pad: Tensor
    unpad: Tensor


@dataclass(frozen=True)
class TierTensors:
    """The tensor version of `packing.Tier`, which describes the fields."""

    layers: range
    positions: Tensor
    group_sizes: tuple[int, ...]
    real: Tensor
    tokens: Moves
    needed: Tensor
    needed_tokens: Moves
    read: Tensor
    going_on: Tensor


@dataclass(frozen=True)
class Batch:
    """The tensor version of `packing.Packed`, which describes the fields."""

    rows: int
    ids: Tensor
    types: Tensor
    soft_at: Tensor
    soft_rows: Tensor
    tiers: tuple[TierTensors, ...]
    read: Tensor
    readouts: int
    pool_from: Tensor
    pool_to: Tensor
    pool_weight: Tensor

    @property
    def positions(self) -> Tensor:
        """The position of each token in its sequence."""
        return self.tiers[0].positions

    @property
    def longest(self) -> int:
        """The number of tokens in the longest sequence."""
        return self.tiers[0].tokens.lengths[-1]

    @staticmethod
    def of(packed: Packed, device: torch.device) -> "Batch":
        def move(value: Any) -> Any:
            if on_device := _ON_DEVICE.get(type(value)):
                return on_device(**{field.name: move(getattr(value, field.name)) for field in fields(value)})
            if isinstance(value, tuple):
                return tuple(map(move, value))
            return to_device(value, device) if isinstance(value, np.ndarray) else value

        return move(packed)


_ON_DEVICE: dict[type, type] = {Packed: Batch, Tier: TierTensors, Padding: Moves}
