"""The labelled sets that a command is given."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache
from nli_dist.data.rows import Rows, load_rows
from nli_dist.data.sources import Source, resolve
from nli_dist.errors import InputError
from nli_dist.labels import align
from nli_dist.models.experts import Expert, LinearExpert
from nli_dist.models.fitting import WEIGHTS, fit_expert

Data = str | os.PathLike[str]
Sets = Data | Iterable[Data] | Mapping[str, Data]
ModelLabels = Sequence[str] | Mapping[str, str] | None


def named_sources(data: Sets) -> dict[str, Source]:
    """A set is named by its key, by `NAME=DATA`, or else after its file."""
    if isinstance(data, Mapping):
        return {name: resolve(os.fspath(spec)) for name, spec in data.items()}
    sources: dict[str, Source] = {}
    for spec in map(str, [data] if isinstance(data, str | os.PathLike) else data):
        given, equals, rest = spec.partition("=")
        is_named = equals and given.replace("-", "_").isidentifier() and not os.path.lexists(spec)
        source = resolve(rest if is_named else spec)
        name = given if is_named else source.name
        sources[spec if name in sources else name] = source
    if not sources:
        raise InputError("Name at least one set to score.")
    return sources


def expert_source(data: Data | None) -> list[Source]:
    return [] if data is None else [resolve(os.fspath(data))]


def load_sets(
    sources: Mapping[str, Source], labels: Sequence[str], reading: Mapping[str, Any] | None, slices: Sequence[str] = ()
) -> dict[str, Rows]:
    """Read and check every set before any is scored."""
    options = ReadOptions.parse(reading or {})
    return {
        name: load_rows(source, options, Cache.at(), slices=slices, allowed=labels) for name, source in sources.items()
    }


def expert_from(source: Source, labels: Sequence[str], reading: Mapping[str, Any] | None) -> Expert:
    """The `hypothesis` expert of a training set, over a model's labels."""
    (rows,) = load_sets({"train": source}, labels, reading).values()
    if align(labels, rows.label_counts).labels != tuple(labels):
        raise InputError(f"The expert's training set must have the labels {', '.join(labels)}.")
    return LinearExpert.from_bytes(
        "hypothesis", (fit_expert("hypothesis", rows, labels, 0, Cache.at()) / WEIGHTS).read()
    )
