"""LoRA (Hu et al., 2021) through `peft`: an encoder's weights are frozen, and each chosen linear layer gets an adapter.

An adapter is two thin matrices, A and B, and the layer then acts as W + (alpha / rank)·BA. `peft` is imported only when
adapters are added or merged, so a model whose adapters are merged never needs it.
"""

import re
from collections import Counter

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer

from nli_dist.config.schema import LoraSection
from nli_dist.errors import InputError, suggestion
from nli_dist.models.cpu_kernels.dropout import Dropout
from nli_dist.models.cpu_kernels.linear import Linear
from nli_dist.models.encoder import Encoder

_ADAPTER = re.compile(r"\.lora_[AB]\.")
_WRAPPED = ".base_layer."  # what `peft` adds to the names of the weights of a layer that it wraps


def target_layers(encoder: Encoder, targets: tuple[str, ...] | None) -> dict[str, nn.Module]:
    """Return the linear layers whose names end in one of `targets`, or all of them. Every target must match a layer.

    A layer that shares its weight is left out, since merging its adapter would change the other layer too.
    """
    uses = Counter(parameter for _, parameter in encoder.model.named_parameters(remove_duplicate=False))
    layers = {
        name: layer
        for name, layer in encoder.model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and uses[layer.weight] == 1
    }
    if not layers:
        raise InputError(f"lora.rank is set, but a {encoder.model.config.model_type} encoder has no linear layer.")
    if targets is None:
        return layers
    chosen: set[str] = set()
    for target in targets:
        matches = {name for name in layers if f".{name}".endswith(f".{target}")}
        if not matches:
            known = {name.rpartition(".")[2] for name in layers}
            raise InputError(f"lora.targets: the encoder has no linear layer '{target}'. {suggestion(target, known)}")
        chosen |= matches
    return {name: layer for name, layer in layers.items() if name in chosen}


def add_adapters(encoder: Encoder, lora: LoraSection) -> None:
    """Freeze the encoder and add the adapters, unless LoRA is off. A is random and B is zero, so no output changes."""
    if lora.rank is None:
        return
    import peft

    layers = target_layers(encoder, lora.targets)
    settings = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,  # type: ignore[arg-type]
        target_modules="|".join(map(re.escape, layers)),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in layers.values()),
    )
    peft.inject_adapter_in_model(settings, encoder.model)
    for name, layer in layers.items():
        adapted = encoder.model.get_submodule(name)
        adapted.lora_dropout["default"] = Dropout(lora.dropout)  # faster on CPU than torch's
        if isinstance(layer, Linear):  # in bf16 it rounds the number of tokens up, so that oneDNN writes few kernels
            adapted.lora_A["default"].__class__ = adapted.lora_B["default"].__class__ = Linear
    encoder.train(encoder.training)


def is_adapter(name: str) -> bool:
    return _ADAPTER.search(name) is not None


def merged_weights(network: nn.Module) -> dict[str, Tensor]:
    """Merge each adapter into its layer's weight, and return the `state_dict` of the same network without adapters."""
    from peft.tuners.lora import LoraLayer

    for module in network.modules():
        if isinstance(module, LoraLayer):
            module.merge()
    state = network.state_dict()
    return {name.replace(_WRAPPED, "."): tensor.contiguous() for name, tensor in state.items() if not is_adapter(name)}
