"""GELU that does not make memory grow while a model predicts on a CPU.

Torch hands a contiguous tensor to oneDNN, which builds a kernel for every new shape and keeps the last 1,024. Each one
is small, but is allocated between a batch's large tensors and outlives them, so the heap is cut into pieces that later
batches cannot use. With BERT-tiny, they add up to more than a gigabyte.
"""

import torch
from torch import Tensor, nn


def gelu(values: Tensor) -> Tensor:
    if torch.is_grad_enabled() or values.device.type != "cpu" or torch.compiler.is_compiling():
        return nn.functional.gelu(values)
    return nn.functional.gelu(values.mT).mT  # torch's own kernel takes a transposed view, and is as quick


class Gelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return gelu(values)


def replace_gelu(model: nn.Module) -> None:
    """Put `Gelu` in the place of each of a Transformers model's exact GELUs."""
    from transformers.activations import GELUActivation

    for module in list(model.modules()):
        for name, child in list(module.named_children()):
            if type(child) is GELUActivation or (type(child) is nn.GELU and child.approximate == "none"):
                setattr(module, name, Gelu())
