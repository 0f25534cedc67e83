"""Building a method's options and its network from the `method` section of a recipe."""

from typing import Any

from nli_dist.config.schema import Config, MethodSection
from nli_dist.methods.base import Method, MethodOptions
from nli_dist.methods.lookup import find_method
from nli_dist.models.encoder import Encoder

DEFAULT_HEAD_DROPOUT = 0.1


def method_options(section: MethodSection, *, may_import: bool = True) -> MethodOptions:
    """Check the `method` section against the options of the method that it names, and return them."""
    return find_method(section.name, may_import=may_import).schema.parse(section.model_dump(), prefix="method.")


def keeps_unlabelled_rows(config: Config) -> bool:
    """Return whether a run keeps the training rows that have no label, for a teacher to label them."""
    return method_options(config.method).learns_from_unlabelled or config.train.teacher is not None


def method_columns(options: MethodOptions) -> tuple[str, ...]:
    """Return the names of all columns that the method's loss reads with these options."""
    declared = find_method(options.name).columns
    return tuple(dict.fromkeys([*([declared] if isinstance(declared, str) else declared), *options.columns]))


def build_method(options: MethodOptions, encoder: Encoder, n_labels: int, dropout: float | None = None) -> Method[Any]:
    """Return the method's network, with new heads. Their dropout rate is the encoder's, unless `dropout` is set."""
    if dropout is None:
        dropout = getattr(encoder.model.config, "hidden_dropout_prob", DEFAULT_HEAD_DROPOUT)
    return find_method(options.name)(options, encoder, n_labels, dropout)
