"""Linear layers whose large products run on oneDNN, on the CPUs where that beats MKL, which torch always takes."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_MULTIPLICATIONS = 2**28  # oneDNN writes a kernel for each new number of tokens, which small products never repay
_BLOCK_ROWS, _ROW_STEP = 1024, 128


@cache
def onednn_is_faster() -> bool:
    """MKL keeps its AVX-512 kernels for Intel's processors. With AVX2 alone, the two libraries are level."""
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in cpu["cpu_name"] and cpu.get("avx512_f", False)


def onednn_product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


def _product_in_blocks(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The product, from blocks of a few fixed sizes. A kernel for each size would make memory grow: see `gelu.py`."""
    *whole, last = values.split(_BLOCK_ROWS)
    blocks = (*whole, nn.functional.pad(last, (0, 0, 0, -len(last) % _ROW_STEP)))
    return torch.cat([onednn_product(block, weight, bias) for block in blocks])[: len(values)]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)  # the parameter itself, which ZeRO-3 makes whole again for the way back
        return onednn_product(values, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        values, weight = ctx.saved_tensors
        own = torch.ops.aten.mkldnn_linear_backward_weights(gradient.to_mkldnn(), values.to_mkldnn(), weight, True)
        return onednn_product(gradient, weight.T, None), *own


class Linear(nn.Linear):
    """For flat `[tokens, features]` values, and a layer with a bias."""

    def forward(self, values: Tensor) -> Tensor:
        suits = values.device.type == "cpu" and values.dtype == torch.float32 and not torch.compiler.is_compiling()
        if suits and values.numel() * self.out_features >= _LEAST_MULTIPLICATIONS and onednn_is_faster():
            product = _OneDnnLinear.apply if torch.is_grad_enabled() else _product_in_blocks
            return product(values, self.weight, self.bias)
        return super().forward(values)
