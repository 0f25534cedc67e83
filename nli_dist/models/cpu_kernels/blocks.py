"""Run matrix products in a few fixed sizes.

oneDNN compiles a kernel for each new number of rows. That takes time and makes memory grow, as `gelu.py` explains.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

BF16_ROW_STEP = 64
_BLOCK_ROWS = 1024


def padded(values: Tensor, step: int) -> Tensor:
    """Append rows of zeros until the number of rows is a multiple of `step`."""
    return nn.functional.pad(values, (0, 0, 0, -len(values) % step)) if len(values) % step else values


def in_blocks(product: Callable[[Tensor], Tensor], values: Tensor, step: int) -> Tensor:
    """Compute `product(values)` in blocks of limited size, each padded to a multiple of `step` rows."""
    parts = [product(padded(block, step)) for block in values.split(_BLOCK_ROWS)]
    return (parts[0] if len(parts) == 1 else torch.cat(parts))[: len(values)]
