"""Make an encoder smaller and faster by leaving out some of its layers, for `train.drop_layers`."""

import copy
from collections.abc import Collection
from typing import Any

from nli_dist.errors import InputError
from nli_dist.models.encoder import Encoder, PackedEncoder
from nli_dist.models.families import packed_family


def config_without(config: Any, dropped: Collection[int]) -> Any:
    """Return a copy of a Transformers config, for an encoder that lacks the layers with these numbers."""
    count, kind = config.num_hidden_layers, config.model_type
    kept = [number for number in range(count) if number not in dropped]
    if max(dropped) >= count:
        raise InputError(f"train.drop_layers has {max(dropped)}, but the encoder's layers are 0 to {count - 1}.")
    if not kept:
        raise InputError(f"train.drop_layers must leave one of the encoder's {count} layers.")
    if packed_family(config) is None or getattr(config, "scale_attn_by_inverse_layer_idx", False):
        raise InputError(f"train.drop_layers cannot drop the layers of this {kind} encoder.")
    if kind == "modernbert" and 0 in dropped:
        raise InputError("train.drop_layers cannot drop layer 0 of ModernBERT, which is built unlike the others.")
    config = copy.deepcopy(config)
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[number] for number in kept]
    config.num_hidden_layers = len(kept)
    return config


def drop_layers(encoder: Encoder, dropped: Collection[int]) -> None:
    """Remove these layers, so that the encoder's weights have the names that they have under `config_without`."""
    assert isinstance(encoder, PackedEncoder)
    for number in sorted(set(dropped), reverse=True):
        del encoder.family.layers[number]
