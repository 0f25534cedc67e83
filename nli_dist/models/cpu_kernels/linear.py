"""Linear layers whose large products run on oneDNN, on the CPUs where that beats MKL, which torch always takes."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.blocks import BF16_ROW_STEP, in_blocks, padded

_LEAST_MULTIPLICATIONS = 2**28  # oneDNN writes a kernel for each new number of tokens, which small products never repay
_ROW_STEP = 128


@cache
def onednn_is_faster() -> bool:
    """MKL keeps its AVX-512 kernels for Intel's processors. With AVX2 alone, the two libraries are level."""
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in cpu["cpu_name"] and cpu.get("avx512_f", False)


def onednn_product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)  # the parameter itself, which ZeRO-3 makes whole again for the way back
        return onednn_product(values, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight = ctx.saved_tensors
        passed_on = onednn_product(gradient, weight.T, None)
        if not any(ctx.needs_input_grad[1:]):  # a frozen layer, as under LoRA
            return passed_on, None, None
        own = torch.ops.aten.mkldnn_linear_backward_weights(gradient.to_mkldnn(), values.to_mkldnn(), weight, True)
        return passed_on, own[0], own[1] if ctx.needs_input_grad[2] else None


class Linear(nn.Linear):
    """For flat `[tokens, features]` values."""

    def forward(self, values: Tensor) -> Tensor:
        if values.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(values)
        if values.dtype == torch.bfloat16 and values.dim() == 2:  # torch gives these to oneDNN, whatever their size
            return super().forward(padded(values, BF16_ROW_STEP))[: len(values)]
        large = values.numel() * self.out_features >= _LEAST_MULTIPLICATIONS
        if not (large and values.dtype == torch.float32 and onednn_is_faster()):
            return super().forward(values)
        if torch.is_grad_enabled():
            return _OneDnnLinear.apply(values, self.weight, self.bias)
        return in_blocks(lambda block: onednn_product(block, self.weight, self.bias), values, _ROW_STEP)
