"""Small layers that read the encoder's states."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.dropout import Dropout
from nli_dist.models.gelu import gelu

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "gelu": gelu,
    "relu": torch.relu,
}


class Head(nn.Module):
    """Linear → activation → dropout → Linear."""

    def __init__(self, inputs: int, width: int, labels: int, dropout: float, activation: str = "tanh") -> None:
        super().__init__()
        self.activation = activation
        self.dense = nn.Linear(inputs, width)
        self.dropout = Dropout(dropout)
        self.out = nn.Linear(width, labels)

    def forward(self, states: Tensor) -> Tensor:
        return self.out(self.dropout(ACTIVATIONS[self.activation](self.dense(states))))


def activations(network: nn.Module) -> dict[str, str]:
    """Each head's activation, by the head's name."""
    return {name: module.activation for name, module in network.named_modules() if isinstance(module, Head)}


def set_activations(network: nn.Module, chosen: Mapping[str, str]) -> None:
    for name, module in network.named_modules():
        if isinstance(module, Head) and chosen.get(name) in ACTIVATIONS:
            module.activation = chosen[name]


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
