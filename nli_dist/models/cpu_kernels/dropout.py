"""Dropout with cheaper masks on a CPU, where a random number for each value costs about as much as the matrix products."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(values: Tensor, p: float, training: bool) -> Tensor:
    """Apply dropout. On a CPU, 16 random bits decide each value, so `p` is rounded to a multiple of 1/65,536."""
    if not training or p == 0:
        return values
    if values.device.type != "cpu" or torch.compiler.is_compiling():
        return nn.functional.dropout(values, p)
    seed = int(torch.randint(2**62, ()))  # from torch's generator, so that seeding torch is enough
    draws = np.random.SFC64(seed).random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    mask = np.multiply(draws >= dropped, np.float32(_LEVELS / (_LEVELS - dropped)), dtype=np.float32)
    return values * torch.from_numpy(mask).view(values.shape).to(values.dtype)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p, self.training)
