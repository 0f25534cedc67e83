"""Every use of torch's private attributes and undocumented CPU operators. Check these after upgrading torch.

`tests/models/test_int8.py` and `tests/models/test_linear.py` compare the operators with plain arithmetic.
"""

import copy

import torch
from torch import Tensor, nn

PackedWeight = tuple[Tensor, Tensor, Tensor]


def with_submodule(module: nn.Module, name: str, child: nn.Module) -> nn.Module:
    """Return a shallow copy of a module with one submodule replaced. `setattr` would change the original too."""
    other = copy.copy(module)
    other._modules = module._modules | {name: child}
    return other


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """Copy each source into its target, and return the targets. On a GPU this takes a few kernels, and not one each."""
    torch._foreach_copy_(targets, sources)
    return targets


def version_of(tensor: Tensor) -> int:
    """Return a counter that rises whenever the tensor is changed in place."""
    return tensor._version


def onednn_takes_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_product(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")


def onednn_weight_gradients(gradient: Tensor, values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of a linear layer's weight and bias."""
    return torch.ops.aten.mkldnn_linear_backward_weights(gradient.to_mkldnn(), values.to_mkldnn(), weight, True)


def pack_weight(codes: Tensor, scales: Tensor) -> PackedWeight:
    """Convert signed `[outputs, inputs]` codes, with a scale for each output, to oneDNN's layout."""
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_prepack(codes.contiguous(), None), scales, zero_points


def integer_product(codes: Tensor, weight: PackedWeight) -> Tensor:
    """Multiply unsigned `[tokens, inputs]` codes by a packed weight, and return floats."""
    return torch.ops.onednn.qlinear_pointwise(codes, 1.0, 0, *weight, None, 1.0, 0, torch.float32, "none", [], "")


def quantise_rows(values: Tensor) -> Tensor:
    """Return each row as 8-bit codes followed by its scale and its offset in fp32, using one call to FBGEMM."""
    return torch.ops.quantized.embedding_bag_byte_prepack(values.contiguous())
