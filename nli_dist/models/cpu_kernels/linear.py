"""A linear layer that runs large products on oneDNN, on CPUs where that is faster than torch's default, MKL."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.blocks import BF16_ROW_STEP, in_blocks, padded
from nli_dist.models.torch_private import onednn_product, onednn_weight_gradients

_LEAST_MULTIPLICATIONS = 2**28  # below this, a product does not repay the time that oneDNN takes to compile a kernel
_ROW_STEP = 128
_LEAST_ROWS, _LEAST_WEIGHTS = 80, 2**17
"""Prediction uses a few kernels again and again, so there a smaller product gains too, such as a server's batch."""


@cache
def onednn_is_faster() -> bool:
    """Return whether this is an AMD CPU with AVX-512, which MKL uses only on Intel's. With AVX2 the two are equally fast."""
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in cpu["cpu_name"] and cpu.get("avx512_f", False)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)  # save the parameter itself, which ZeRO-3 gathers again for backward
        return onednn_product(values, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight = ctx.saved_tensors
        of_input = onednn_product(gradient, weight.T, None)
        if not any(ctx.needs_input_grad[1:]):  # a frozen layer, as under LoRA
            return of_input, None, None
        of_weight, of_bias = onednn_weight_gradients(gradient, values, weight)
        return of_input, of_weight, of_bias if ctx.needs_input_grad[2] else None


class Linear(nn.Linear):
    """A replacement for `nn.Linear` on packed `[tokens, features]` inputs."""

    def forward(self, values: Tensor) -> Tensor:
        if values.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(values)
        if values.dtype == torch.bfloat16 and values.dim() == 2:  # torch gives these to oneDNN, whatever their size
            return super().forward(padded(values, BF16_ROW_STEP))[: len(values)]
        large = values.numel() * self.out_features >= _LEAST_MULTIPLICATIONS
        if not torch.is_grad_enabled():
            large |= len(values) >= _LEAST_ROWS and self.in_features * self.out_features >= _LEAST_WEIGHTS
        if not (large and values.dtype == torch.float32 and onednn_is_faster()):
            return super().forward(values)
        if torch.is_grad_enabled():
            return _OneDnnLinear.apply(values, self.weight, self.bias)
        return in_blocks(lambda block: onednn_product(block, self.weight, self.bias), values, _ROW_STEP)
