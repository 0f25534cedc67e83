"""Read a set's labels as a model's training data was read, if the user has not said what they mean."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nli_dist.config.read_options import ReadOptions
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import Source
from nli_dist.labels import DROP, label_key, listed
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

LabelMappings = Sequence[Mapping[str, str]]
"""The ways in which the labels in a model's training files were renamed."""

_MAX_LISTED = 12


def label_mappings(readings: Iterable[ReadOptions]) -> list[dict[str, str]]:
    """Return the distinct renamings in some sets' options. A list of labels renames the numbers from 0."""
    mappings: list[dict[str, str]] = []
    for labels in filter(None, (each.labels for each in readings)):
        mapping = labels if isinstance(labels, dict) else {str(number): name for number, name in enumerate(labels)}
        if mapping not in mappings:
            mappings.append(mapping)
    return mappings


def with_trained_labels(
    source: Source, options: ReadOptions, allowed: Collection[str], mappings: LabelMappings
) -> ReadOptions:
    """Return `options` with the mapping that names most of the set's labels that are not `allowed`, if one clearly does.

    So a set whose labels are all known is read as it would be for any other model.
    """
    if options.labels is not None or not mappings:
        return options
    unknown = {label_key(label) for label in PairReader(source, options, allowed=allowed).unknown_labels()}
    fitting = [mapping for mapping in mappings if _has_same_numbers(mapping, unknown)]
    named = [{key: name for key, name in mapping.items() if key in unknown} for mapping in fitting]
    best = max(named, key=len, default={})
    if not best or any(len(other) == len(best) and other != best for other in named):
        return options
    mapping = dict(fitting[named.index(best)])
    logger.log(
        logging.WARNING if _numbers(best) else logging.INFO,  # Corpora give the same numbers different meanings.
        "%s: the labels are read as in the model's training data (%s). If they mean something else, set %s.",
        source.spec,
        listed([f"{key}={name}" for key, name in mapping.items()][:_MAX_LISTED]),
        argument("--labels"),
    )
    return options.model_copy(update={"labels": mapping})


def _has_same_numbers(mapping: Mapping[str, str], labels: Collection[str]) -> bool:
    """Return whether a set has no numbered labels, or just those of a mapping. The 1 of two labels is not that of three."""
    kept = _numbers(key for key, name in mapping.items() if name != DROP)
    return not _numbers(labels) or kept <= _numbers(labels) <= mapping.keys()


def _numbers(labels: Iterable[str]) -> set[str]:
    return {label for label in labels if re.fullmatch(r"-?[0-9]+", label)}
