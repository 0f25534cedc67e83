"""From a recipe's `method` section to its checked settings and its network."""

from typing import Any

from nli_dist.config.schema import MethodSection
from nli_dist.methods.base import Method, MethodOptions
from nli_dist.methods.lookup import find_method
from nli_dist.models.encoder import Encoder

DEFAULT_HEAD_DROPOUT = 0.1


def method_options(section: MethodSection, *, may_import: bool = True) -> MethodOptions:
    """The `method` section, checked by the method that it names."""
    return find_method(section.name, may_import=may_import).schema.parse(section.model_dump(), prefix="method.")


def method_columns(options: MethodOptions) -> tuple[str, ...]:
    """The columns that the method's loss reads."""
    declared = find_method(options.name).columns
    return tuple(dict.fromkeys([*([declared] if isinstance(declared, str) else declared), *options.columns]))


def build_method(options: MethodOptions, encoder: Encoder, n_labels: int, dropout: float | None = None) -> Method[Any]:
    """The method's network, with new heads. Without `dropout`, they take the encoder's."""
    if dropout is None:
        dropout = getattr(encoder.model.config, "hidden_dropout_prob", DEFAULT_HEAD_DROPOUT)
    return find_method(options.name)(options, encoder, n_labels, dropout)
