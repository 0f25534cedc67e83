"""A linear layer that multiplies 8-bit integers, for inference on a CPU. The integers are called codes here.

Weights have a scale for each output. Inputs have a scale and an offset for each token, so the rounding of a token does
not depend on the other tokens in its batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.blocks import in_blocks
from nli_dist.models.torch_private import integer_product, pack_weight, quantise_rows

_TAIL = 8  # bytes that follow a token's codes: its scale and its offset, as two floats
_ROW_STEP = 16


def cpu_has_int8() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))


def round_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise a weight, and return its codes and a scale for each output.

    A CPU without VNNI adds each two neighbouring products in 16 bits, which can saturate. So the scales keep the sum of
    two neighbouring codes within 128, since 255 × 128 fits in 16 bits. Every CPU then gives the same results.
    """
    neighbours = nn.functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
    scales = torch.maximum(weight.abs().amax(1), neighbours.abs().amax(1)).clamp(min=1e-30) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


def round_tokens(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Quantise each token to codes from 0 to 255, a scale and an offset, so that values ≈ codes × scale + offset.

    The codes have spare rows at the end, up to a size that oneDNN has a kernel for. Their products are never read.
    """
    fused = quantise_rows(values)
    tail = fused[:, -_TAIL:].clone(memory_format=torch.contiguous_format).view(torch.float32)
    codes = fused.new_empty(len(values) + -len(values) % _ROW_STEP, values.shape[1])
    codes[: len(values)] = fused[:, :-_TAIL]
    return codes, tail[:, :1], tail[:, 1:]


class Int8Linear(nn.Module):
    """A linear layer that takes and returns fp32, and multiplies in int8."""

    def __init__(self, weight: Tensor, bias: Tensor | None, peaks: Tensor) -> None:
        """Quantise a layer. `peaks` has the largest absolute value of each input feature on a sample of text.

        A few features that enter a transformer's feed-forward layer are always far larger than the rest, which would
        leave the rest few levels. As in SmoothQuant, such a feature is scaled down, and its weights are scaled up to
        match.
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
        """Leave out the packed weight, which is specific to one kind of CPU and cannot be pickled."""
        return super().__getstate__() | {"_packed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._packed = pack_weight(self.weight, self.scales)

    def forward(self, values: Tensor) -> Tensor:
        flat = values.reshape(-1, self.in_features)
        product = self.multiply(*round_tokens(flat if self.shrink is None else flat * self.shrink))
        return product.view(*values.shape[:-1], self.out_features)

    def multiply(self, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
        """Return the layer's output for an input that `round_tokens` has quantised."""
        product = in_blocks(lambda block: integer_product(block, self._packed), codes, _ROW_STEP)[: len(scale)]
        return torch.addcmul(self.bias, product, scale, out=product).addcmul_(offset, self._sums)


def each_of(layers: Sequence[Int8Linear], values: Tensor) -> list[Tensor]:
    """Return the outputs of several layers for the same `[tokens, inputs]` values, which are quantised only once."""
    rounded = round_tokens(values)
    return [layer.multiply(*rounded) if layer.shrink is None else layer(values) for layer in layers]
