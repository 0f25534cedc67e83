"""Matrix products in a few fixed sizes.

oneDNN writes a kernel for each number of rows that it meets. That takes time, and makes memory grow: see `gelu.py`.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

BF16_ROW_STEP = 64
_BLOCK_ROWS = 1024


def padded(values: Tensor, step: int) -> Tensor:
    """With rows of zeros added, up to a multiple of `step`."""
    return nn.functional.pad(values, (0, 0, 0, -len(values) % step)) if len(values) % step else values


def in_blocks(product: Callable[[Tensor], Tensor], values: Tensor, step: int) -> Tensor:
    """`product(values)`, from blocks whose sizes are multiples of `step`, up to a limit."""
    parts = [product(padded(block, step)) for block in values.split(_BLOCK_ROWS)]
    return (parts[0] if len(parts) == 1 else torch.cat(parts))[: len(values)]
