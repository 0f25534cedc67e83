"""The methods, by name. A new one is a file in this folder and a line in `METHODS`."""

from typing import Any

from nli_dist.config.schema import MethodSection
from nli_dist.errors import InputError, suggestion
from nli_dist.methods.base import Method, Options
from nli_dist.methods.baseline import Baseline
from nli_dist.methods.corsair import Corsair
from nli_dist.methods.focal import Focal
from nli_dist.methods.ldcrn import Ldcrn
from nli_dist.methods.learned_mixin import LearnedMixin
from nli_dist.methods.multihead import Multihead
from nli_dist.methods.product import Product
from nli_dist.methods.reweight import Reweight
from nli_dist.models.encoder import Encoder

METHODS: dict[str, type[Method[Any]]] = {
    "baseline": Baseline,
    "ldcrn": Ldcrn,
    "multihead": Multihead,
    "reweight": Reweight,
    "product": Product,
    "learned_mixin": LearnedMixin,
    "focal": Focal,
    "corsair": Corsair,
}

DEFAULT_HEAD_DROPOUT = 0.1


def method_options(section: MethodSection) -> Options:
    """The `method` section, checked by the method that it names."""
    if section.name not in METHODS:
        raise InputError(f"Unknown method.name '{section.name}'. {suggestion(section.name, METHODS)}")
    return METHODS[section.name].schema.parse(section.model_dump(), prefix="method.")


def build_method(options: Options, encoder: Encoder, n_labels: int, dropout: float | None = None) -> Method[Any]:
    """The method's network, with new heads. Without `dropout`, they take the encoder's."""
    if dropout is None:
        dropout = getattr(encoder.model.config, "hidden_dropout_prob", DEFAULT_HEAD_DROPOUT)
    return METHODS[options.name](options, encoder, n_labels, dropout)
