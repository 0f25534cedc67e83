"""`nli-dist compare`."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from nli_dist.arguments.kept_columns import OwnColumns
from nli_dist.arguments.models import Model, load_model
from nli_dist.arguments.output import Output
from nli_dist.arguments.sets import (
    OneSet,
    Reading,
    Sets,
    documents_reading,
    expert_set,
    named_sets,
    share_expert,
    sources_of,
    warn_of_language,
    with_progress,
)
from nli_dist.commands.compare.page import comparison_page, differences
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.examples import Examples
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.scored import NO_ANSWER, Scored, scoring_alignment
from nli_dist.evaluation.scores import (
    Change,
    ComparedScores,
    Comparison,
    Difference,
)
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.io.readers.columns import own_values
from nli_dist.progress import OnProgress, ignore
from nli_dist.reports.findings import conclude
from nli_dist.reports.text import named_findings

_EXAMPLES = 5


@documents_reading
def compare(
    models: Sequence[Model] | Mapping[str, Model],
    on: Sets,
    *,
    out: str | os.PathLike[str] | None = None,
    slices: Sequence[str] = (),
    expert_data: OneSet | None = None,
    model_labels: ModelLabels | None = None,
    precision: str | None = None,
    long: str | None = None,
    max_length: int | None = None,
    window: int | None = None,
    window_label: str | None = None,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Compare each model with the first, on the same rows.

    All share one hard subset: by the expert of `expert_data`, or else that of the first model that has one.
    `slices` are columns whose values are scored apart. The result's `findings` say what it comes to.
    `out` gets a page, the scores, and each row that a model fixes or breaks, with its `id` and the columns in `keep`.
    `precision` and the settings for `long` pairs are as in `load_model`, for every model.
    To compare those, give models that are already open.
    """
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give two models or more. The first is the one that the others are compared with.")
    given, training = named_sets(on, reading), expert_set(expert_data, reading)
    named = models if isinstance(models, Mapping) else dict(zip(_names(models), models, strict=True))
    output = Output.at(out, ["changes.jsonl", "comparison.json"], sources_of(*given.values(), training), named.values())
    own = OwnColumns.of(keep, ["set", "model", *Change.model_fields])
    classifiers = {
        name: copy.copy(
            load_model(
                model,
                labels=model_labels,
                precision=precision,
                long=long,
                max_length=max_length,
                window=window,
                window_label=window_label,
            )
        )
        for name, model in named.items()
    }
    first_name, first = next(iter(classifiers.items()))
    loaded = {name: each.load(first.labels, slices, own.names) for name, each in given.items()}
    for name, model in classifiers.items():
        for set_name, rows in loaded.items():
            if (
                len({frozenset(scoring_alignment(each.labels, rows.label_counts).labels) for each in (model, first)})
                > 1
            ):
                raise InputError(f"{name} and {first_name} would be scored in different labels on {set_name}.")
    hard_by = share_expert(list(classifiers.values()), training)
    for name, rows in loaded.items():
        warn_of_language(name, rows, classifiers)
    examples = {name: {key: Examples() for key in classifiers} for name in loaded}
    with output.lines("changes.jsonl") as write:
        sets = {
            name: _compare_on(name, rows, classifiers, hard_by, own, write, examples[name], on_progress)
            for name, rows in loaded.items()
        }
    concluded = {
        name: {key: conclude(scores, rows.names, examples[name][key]) for key, scores in sets[name].items()}
        for name, rows in loaded.items()
    }
    findings = {
        name: [*differences(sets[name]), *(f"{key}: {text}" for key, found in each.items() for text in found.findings)]
        for name, each in concluded.items()
    }
    comparison = Comparison.model_validate(
        {
            "models": {name: model.summary() for name, model in classifiers.items()},
            "sets": sets,
            "columns": {name: rows.names for name, rows in loaded.items()},
            "findings": named_findings(findings),
            "errors": {name: {key: found.examples for key, found in each.items()} for name, each in concluded.items()},
        }
    )
    result = comparison.model_dump()
    output.finish("comparison.json", result, lambda: comparison_page(comparison))
    return result


def _names(models: Sequence[Model]) -> list[str]:
    """The shortest names that tell the models apart."""
    whole = [model.method_name if isinstance(model, Classifier) else os.fspath(model) for model in models]
    short = [name if ":/" in name else PurePosixPath(name.rstrip("/").removesuffix("/model")).name for name in whole]
    return next(
        names
        for names in (short, whole, [f"{n}. {name}" for n, name in enumerate(whole, 1)])
        if len(set(names)) == len(names)
    )


@dataclass
class _Changes:
    """How one model's answers on a set differ from the first model's."""

    paired: dict[str, Paired] = field(default_factory=lambda: {"all": Paired(), "hard": Paired()})
    examples: dict[str, list[Change]] = field(default_factory=lambda: {"fixed": [], "broken": []})

    def add(self, before: np.ndarray, scored: Scored) -> dict[int, Change]:
        """`before` is the first model's predictions, in this model's numbering. Gives the changed rows by position."""
        keys = scored.group_keys
        was, now = scored.possible[np.arange(len(before)), before] & (before != NO_ANSWER), scored.correct
        self.paired["all"] += Paired.of(was, now, keys)
        if scored.hard is not None:
            self.paired["hard"] += Paired.of(was[scored.hard], now[scored.hard], keys[scored.hard])
        changes, ids = {}, own_values(scored.table.select(["id"]))
        for row in np.flatnonzero(was != now).tolist():
            changes[row] = change = Change(
                id=ids[row]["id"],
                change="fixed" if now[row] else "broken",
                premise=scored.table["premise"][row].as_py(),
                hypothesis=scored.table["hypothesis"][row].as_py(),
                gold=scored.gold_name(row),
                before=scored.name_of(before[row]),
                after=scored.name_of(scored.predicted[row]),
            )
            if len(self.examples[change.change]) < _EXAMPLES:
                self.examples[change.change].append(change)
        return changes

    def differences(self) -> dict[str, Difference]:
        return {part: Difference.of(own) for part, own in self.paired.items() if own.rows}


def _compare_on(
    name: str,
    rows: Rows,
    models: Mapping[str, Classifier],
    hard_by: Classifier | None,
    own: OwnColumns,
    write: Callable[[Iterable[Any]], object],
    examples: Mapping[str, Examples],
    on_progress: OnProgress,
) -> dict[str, ComparedScores]:
    first, *others = models
    first_labels = scoring_alignment(models[first].labels, rows.label_counts).labels
    first_predicted: list[np.ndarray] = []  # a byte for each row

    def stream(key: str) -> Iterator[Scored]:
        scored = examples[key].watch(score_rows(models[key], rows, hard_by=hard_by))
        return with_progress(scored, f"scoring {key} on {name}", rows, on_progress)

    def remembered() -> Iterator[Scored]:
        for scored in stream(first):
            first_predicted.append(scored.predicted.astype(np.int8))
            yield scored

    def compared(key: str, changes: _Changes) -> Iterator[Scored]:
        for scored, before in zip(stream(key), first_predicted, strict=True):
            renumbered = np.array([*map(scored.alignment.index, first_labels), NO_ANSWER])
            changed = changes.add(renumbered[before], scored)
            starts = own.values(scored.table)
            write(starts[row] | {"set": name, "model": key} | dict(change) for row, change in changed.items())
            yield scored

    found = {first: ComparedScores(**dict(sum_scores(models[first], rows, remembered())))}
    for key in others:
        scores = sum_scores(models[key], rows, compared(key, changes := _Changes()))
        found[key] = ComparedScores(**dict(scores), difference=changes.differences(), examples=changes.examples)
    return found
