"""Small layers that read the encoder's states."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.dropout import Dropout
from nli_dist.models.cpu_kernels.gelu import gelu

LINEAR = "none"
"""In the place of an activation: the head is one linear layer whose bias stays 0, as a stock decoder's is."""
NORMED = "gelu_norm"
"""GELU and then a layer norm, as in ModernBERT's classifier. The last layer does the work of the norm's weights."""
NORM_EPSILON = 1e-5

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "gelu": gelu,
    "relu": torch.relu,
    NORMED: lambda values: nn.functional.layer_norm(ACTIVATIONS["gelu"](values), values.shape[-1:], eps=NORM_EPSILON),
}


class Head(nn.Module):
    """Linear → activation → dropout → Linear, or with `LINEAR` only the last of them."""

    def __init__(self, inputs: int, width: int, labels: int, dropout: float, activation: str = "tanh") -> None:
        super().__init__()
        self.activation = activation
        if activation == LINEAR:
            self.out = nn.Linear(inputs, labels)
            self.out.bias.requires_grad_(False).zero_()
        else:
            self.dense = nn.Linear(inputs, width)
            self.dropout = Dropout(dropout)
            self.out = nn.Linear(width, labels)

    def forward(self, states: Tensor) -> Tensor:
        if self.activation == LINEAR:
            return self.out(states)
        return self.out(self.dropout(ACTIVATIONS[self.activation](self.dense(states))))


def activations(network: nn.Module) -> dict[str, str]:
    """Each head's activation, by the head's name."""
    return {name: module.activation for name, module in network.named_modules() if isinstance(module, Head)}


def set_activations(network: nn.Module, chosen: Mapping[str, str]) -> None:
    """Files of format 1 name no activations. Their ModernBERT heads have tanh, where a new one has `NORMED`."""
    for name, module in network.named_modules():
        if isinstance(module, Head) and chosen.get(name) in ACTIVATIONS:
            module.activation = chosen[name]
        elif isinstance(module, Head) and module.activation == NORMED:
            module.activation = "tanh"


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return -gradient


def reverse_gradient(values: Tensor) -> Tensor:
    """The same values, with the sign of their gradient flipped."""
    return _Reverse.apply(values)
