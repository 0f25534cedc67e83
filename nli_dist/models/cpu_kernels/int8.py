"""A linear layer for predicting on a CPU, whose products are of 8-bit integers.

Weights have a scale for each output, and values have a scale and an offset for each token, so a token is rounded
without regard to the others in its batch. This module holds the private torch operators that it takes, and
`tests/models/test_int8.py` checks them against integer arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.blocks import in_blocks

_TAIL = 8  # bytes that follow a token's codes: its scale and its offset, as two floats
_ROW_STEP = 16
Packed = tuple[Tensor, Tensor, Tensor]


def cpu_has_int8() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))


def pack_weight(codes: Tensor, scales: Tensor) -> Packed:
    """Signed `[outputs, inputs]` codes and a scale for each output, in oneDNN's layout."""
    return (
        torch.ops.onednn.qlinear_prepack(codes.contiguous(), None),
        scales,
        torch.zeros(len(scales), dtype=torch.long),
    )


def integer_product(codes: Tensor, weight: Packed) -> Tensor:
    """Unsigned `[tokens, inputs]` codes times a weight, as floats."""
    return torch.ops.onednn.qlinear_pointwise(codes, 1.0, 0, *weight, None, 1.0, 0, torch.float32, "none", [], "")


def round_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Codes, and a scale for each output.

    Without VNNI, a CPU adds each two neighbouring products in 16 bits, and saturates. So two neighbouring codes add up
    to at most 128, and 255 × 128 fits. Every CPU then gives the same sums.
    """
    neighbours = nn.functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
    scales = torch.maximum(weight.abs().amax(1), neighbours.abs().amax(1)).clamp(min=1e-30) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


def round_tokens(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Codes from 0 to 255, and a column each of scales and offsets: values ≈ codes × scale + offset.

    The codes have spare rows at the end, up to a size that oneDNN has a kernel for. Nothing reads their products.
    """
    fused = torch.ops.quantized.embedding_bag_byte_prepack(values.contiguous())  # FBGEMM's, in one call
    tail = fused[:, -_TAIL:].clone(memory_format=torch.contiguous_format).view(torch.float32)
    codes = fused.new_empty(len(values) + -len(values) % _ROW_STEP, values.shape[1])
    codes[: len(values)] = fused[:, :-_TAIL]
    return codes, tail[:, :1], tail[:, 1:]


class Int8Linear(nn.Module):
    """It takes and gives fp32, and multiplies in int8."""

    def __init__(self, weight: Tensor, bias: Tensor | None, peaks: Tensor) -> None:
        """`peaks` is each input's largest size on a sample of text.

        A few of the values that enter a transformer's widening layer are far larger than the rest, whatever the text,
        and would leave those few levels. Such an input is shrunk, and its weights grow to match, as in SmoothQuant.
        """
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.shrink = None
        if self.out_features > self.in_features and peaks.median() > 0:
            self.shrink = (peaks / peaks.median()).clamp(min=1).rsqrt()
            weight = weight / self.shrink
        self.weight, self.scales = round_weight(weight)
        self.bias = torch.zeros(self.out_features) if bias is None else bias
        self._sums = self.weight.sum(1) * self.scales
        self._packed = pack_weight(self.weight, self.scales)

    def __getstate__(self) -> dict[str, Any]:
        """The packed weight suits one kind of CPU, and cannot be pickled."""
        return super().__getstate__() | {"_packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._packed = pack_weight(self.weight, self.scales)

    def forward(self, values: Tensor) -> Tensor:
        flat = values.reshape(-1, self.in_features)
        product = self.multiply(*round_tokens(flat if self.shrink is None else flat * self.shrink))
        return product.view(*values.shape[:-1], self.out_features)

    def multiply(self, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        """The layer's output, from what `round_tokens` makes of its input."""
        product = in_blocks(lambda block: integer_product(block, self._packed), codes, _ROW_STEP)[: len(scale)]
        return torch.addcmul(self.bias, product, scale, out=product).addcmul_(offset, self._sums)


def each_of(layers: Sequence[Int8Linear], values: Tensor) -> list[Tensor]:
    """Several layers' outputs for the same `[tokens, inputs]` values, which are rounded once."""
    rounded = round_tokens(values)
    return [layer.multiply(*rounded) if layer.shrink is None else layer(values) for layer in layers]
