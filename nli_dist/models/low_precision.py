"""Convert a network's linear layers to bf16 or int8 for inference. Everything else stays in fp32."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nli_dist.models.cpu_kernels.blocks import BF16_ROW_STEP, in_blocks
from nli_dist.models.cpu_kernels.int8 import Int8Linear
from nli_dist.models.cpu_kernels.linear import Linear


class Bf16Linear(nn.Module):
    """A linear layer that takes and returns fp32, and multiplies in bf16."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.register_buffer("weight", weight.bfloat16().contiguous())
        self.register_buffer("bias", None if bias is None else bias.bfloat16())

    def _product(self, values: Tensor) -> Tensor:
        return nn.functional.linear(values, self.weight, self.bias)

    def forward(self, values: Tensor) -> Tensor:
        flat = values.reshape(-1, self.in_features).bfloat16()
        product = in_blocks(self._product, flat, BF16_ROW_STEP) if flat.device.type == "cpu" else self._product(flat)
        return product.float().view(*values.shape[:-1], self.out_features)


def copy_sharing_weights(network: nn.Module) -> nn.Module:
    """Return a copy that shares the weights, and whose layers can be replaced or moved without changing the original."""
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in network.parameters()}
    return copy.deepcopy(network, shared)


def lower_layers(network: nn.Module, precision: str, trial: Callable[[], object], least_rows: int) -> None:
    """Replace each linear layer that gets `least_rows` or more rows at once while `trial` runs the network.

    In any architecture, that selects the layers that run for every token. Heads, and a last layer that runs for a few
    tokens, cost almost nothing, so they stay in fp32.
    """
    weights = {layer: weight for layer in network.modules() if (weight := _linear_weight(layer)) is not None}
    peaks: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and inputs[0].shape[:-1].numel() >= least_rows:
            peak = inputs[0].flatten(0, -2).abs().amax(0)
            peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(note) for layer in weights]
    trial()
    for hook in hooks:
        hook.remove()
    lowered: dict[nn.Module, nn.Module] = {}
    for layer, peak in peaks.items():
        weight, bias = weights[layer], None if layer.bias is None else torch.as_tensor(layer.bias).detach()
        lowered[layer] = Int8Linear(weight, bias, peak) if precision == "int8" else Bf16Linear(weight, bias)
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        if layer in lowered:
            network.set_submodule(name, lowered[layer])


def _linear_weight(layer: nn.Module) -> Tensor | None:
    """Return a plain linear layer's weight as `[outputs, inputs]`, or None for any other layer, including subclasses."""
    if type(layer) not in (nn.Linear, Linear, Conv1D):
        return None
    weight = torch.as_tensor(layer.weight).detach()
    return weight.T if type(layer) is Conv1D else weight
