"""GELU that does not make memory grow while a model predicts on a CPU.

Torch passes a contiguous tensor to oneDNN, which builds a kernel for every new shape and keeps the last 1,024. Each
kernel is small, but it is allocated between a batch's large tensors and outlives them, which fragments the heap: by over
a gigabyte with BERT-tiny. Torch's built-in kernel is about three times slower, so the values still go to oneDNN, but in
pieces whose sizes are powers of two.
"""

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

_LEAST_PIECE = 2**13


def gelu(values: Tensor) -> Tensor:
    if torch.is_grad_enabled() or values.device.type != "cpu" or torch.compiler.is_compiling():
        return nn.functional.gelu(values)
    flat, start = values.reshape(-1), 0
    result = torch.empty_like(flat)
    while (left := len(flat) - start) >= _LEAST_PIECE:
        end = start + 2 ** (left.bit_length() - 1)
        torch.ops.aten.gelu.out(flat[start:end], out=result[start:end])
        start = end
    if left:
        result[start:] = nn.functional.gelu(nn.functional.pad(flat[start:], (0, _LEAST_PIECE - left)))[:left]
    return result.view(values.shape)


class Gelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return gelu(values)


def replace_gelu(model: nn.Module) -> None:
    """Replace every exact GELU in a Transformers model with `Gelu`."""
    for module in list(model.modules()):
        for name, child in list(module.named_children()):
            if type(child) is GELUActivation or (type(child) is nn.GELU and child.approximate == "none"):
                setattr(module, name, Gelu())
