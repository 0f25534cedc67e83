"""Read a set's labels as a model's training data was read, if the user has not said what they mean."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nli_dist.config.read_options import ReadOptions
from nli_dist.io.readers.formats.base import Chunk
from nli_dist.io.readers.label_rules import as_written
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import Source
from nli_dist.labels import DROP, label_key, listed
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

LabelMappings = Sequence[Mapping[str, str]]
"""The ways in which the labels in a model's training files were renamed."""

_MAX_LISTED = 12


def label_mappings(sets: Iterable[tuple[Source, ReadOptions]]) -> list[dict[str, str]]:
    """Return the distinct renamings of some training sets. Numbers are among them only if a set's labels are numbers."""
    mappings: list[dict[str, str]] = []
    for source, options in sets:
        labels = options.labels or {}
        mapping = labels if isinstance(labels, dict) else {str(number): name for number, name in enumerate(labels)}
        if (numbered := numbers(mapping)) and not _is_numbered(PairReader(source, options).first_rows()):
            mapping = {key: name for key, name in mapping.items() if key not in numbered}
        if mapping and mapping not in mappings:
            mappings.append(mapping)
    return mappings


def with_trained_labels(
    source: Source,
    options: ReadOptions,
    allowed: Collection[str],
    mappings: LabelMappings,
    columns: Collection[str] = (),
) -> ReadOptions:
    """Return `options` with the mapping that names most of the set's labels that are not `allowed`, if none disagrees.

    So a set whose labels are all known is read as it would be for any other model. Corpora give the same numbers different
    meanings, so numbers are renamed only if the set's texts are in `columns`, which are those of the training data.
    """
    if options.labels is not None or not mappings:
        return options
    reader = PairReader(source, options, allowed=allowed)
    unknown = {label_key(label) for label in reader.unknown_labels()}
    first = reader.first_rows() if numbers(unknown) else None
    if first and not all(first.names[role] in columns for role in ("premise", "hypothesis")):
        return options
    fitting = [mapping for mapping in mappings if _has_same_numbers(mapping, unknown)]
    named = [{key: name for key, name in mapping.items() if key in unknown} for mapping in fitting]
    best = max(named, key=len, default={})
    if not best or any(best.get(key, name) != name for other in named for key, name in other.items()):
        return options
    mapping = dict(fitting[named.index(best)])
    logger.log(
        logging.WARNING if numbers(best) or DROP in best.values() else logging.INFO,
        "%s: the labels are read as in the model's training data (%s). If they mean something else, set %s.",
        source.spec,
        listed([f"{key}={name}" for key, name in mapping.items()][:_MAX_LISTED]),
        argument("--labels"),
    )
    return options.model_copy(update={"labels": mapping})


def _is_numbered(rows: Chunk | None) -> bool:
    """Return whether some labels are numbers that no metadata names. A -1 alone only marks a row without a label."""
    written = [as_written(cell, rows.class_names) for cell in rows.table["label"].unique().to_pylist()] if rows else []
    return bool(numbers(written) - {"-1"})


def _has_same_numbers(mapping: Mapping[str, str], labels: Collection[str]) -> bool:
    """Return whether a set has no numbered labels, or just those of a mapping. The 1 of two labels is not that of three."""
    kept = numbers(key for key, name in mapping.items() if name != DROP)
    return not numbers(labels) or kept <= numbers(labels) <= mapping.keys()


def numbers(labels: Iterable[str]) -> set[str]:
    """Return the labels that are whole numbers."""
    return {label for label in labels if re.fullmatch(r"-?[0-9]+", label)}
