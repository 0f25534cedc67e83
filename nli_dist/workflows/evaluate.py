"""`nli-dist evaluate`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache
from nli_dist.data.rows import Rows, load_rows
from nli_dist.data.sources import Source, resolve
from nli_dist.errors import InputError
from nli_dist.evaluation.tally import Tally
from nli_dist.inference.scoring import Answers, set_scores
from nli_dist.labels import align
from nli_dist.workflows.models import Model, load_model
from nli_dist.workflows.progress import OnProgress, Progress, ignore

Data = str | os.PathLike[str]
Sets = Data | Iterable[Data] | Mapping[str, Data]


def evaluate(
    model: Model,
    data: Sets,
    *,
    rule: str | None = None,
    strength: float | None = None,
    slices: Sequence[str] = (),
    reading: Mapping[str, Any] | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Score a model on labelled sets, in this process. Returns `debias` and `sets`, as in `metrics.json`.

    `reading` takes a recipe's `columns`, `labels`, `encoding` and `skip_bad_rows`.
    """
    sources = named_sources(data)
    classifier = load_model(model)
    debias = classifier.debias_with(rule, strength)
    sets = {}
    for name, rows in load_sets(sources, classifier.labels, reading, slices).items():
        tally, done = Tally(align(classifier.labels, rows.label_counts)), 0
        for table in rows.shards:
            on_progress(Progress(f"scoring {name}", done, len(rows)))
            tally.add(Answers.of(classifier, table, tally.alignment).scored(debias))
            done += len(table)
        sets[name] = set_scores(tally, rows, classifier.aligned_labels)
    return {"method": classifier.method_name, "debias": asdict(debias), "sets": sets}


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


def load_sets(
    sources: Mapping[str, Source], labels: Sequence[str], reading: Mapping[str, Any] | None, slices: Sequence[str] = ()
) -> dict[str, Rows]:
    """Read and check every set before any is scored."""
    options = ReadOptions.parse(reading or {})
    return {
        name: load_rows(source, options, Cache.at(), slices=slices, allowed=labels) for name, source in sources.items()
    }
