"""Classification heads, which turn the encoder's pooled states into logits, and a gradient reversal layer."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from nli_dist.models.cpu_kernels.dropout import Dropout
from nli_dist.models.cpu_kernels.gelu import gelu

LINEAR = "none"
"""The activation name for a head that is a single linear layer with a zero bias, as in Transformers' decoders."""
NORMED = "gelu_norm"
"""The activation name for GELU and then a layer norm, as in ModernBERT. The norm's weights are part of the last layer."""
NORM_EPSILON = 1e-5

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "gelu": gelu,
    "relu": torch.relu,
    NORMED: lambda values: nn.functional.layer_norm(ACTIVATIONS["gelu"](values), values.shape[-1:], eps=NORM_EPSILON),
}


class Head(nn.Module):
    """A classification head: linear, activation, dropout, linear. With `LINEAR`, it has only the last layer."""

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
    return {name: module.activation for name, module in network.named_modules() if isinstance(module, Head)}


def set_activations(network: nn.Module, chosen: Mapping[str, str]) -> None:
    """Restore the heads' stored activations. Format 1 stored none, and used tanh where a new head has `NORMED`."""
    for name, module in network.named_modules():
        if isinstance(module, Head) and chosen.get(name) in ACTIVATIONS:
            module.activation = chosen[name]
        elif isinstance(module, Head) and module.activation == NORMED:
            module.activation = "tanh"


def reverse_gradient(values: Tensor) -> Tensor:
    """Return the same values, but flip the sign of their gradient in the backward pass."""
    view = values.view_as(values)
    if view.requires_grad:
        view.register_hook(torch.neg)
    return view
