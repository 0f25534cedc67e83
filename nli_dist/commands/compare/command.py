"""The function `nli_dist.compare`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Unpack

import numpy as np

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.models import Model
from nli_dist.arguments.output import Output
from nli_dist.arguments.scoring import InferenceOptions, load_copy, share_expert, warn_of_language, with_progress
from nli_dist.arguments.sets import OneSet, Reading, Sets, expert_set, named_sets, takes_sets
from nli_dist.commands.compare.page import comparison_page, difference_findings
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.examples import Examples
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.scored import NO_ANSWER, Scored, scoring_alignment
from nli_dist.evaluation.scores import Change, ComparedScores, Comparison, Difference
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.io.readers.columns import user_values
from nli_dist.progress import OnProgress, ignore
from nli_dist.reports.findings import model_findings
from nli_dist.reports.text import join_findings

_EXAMPLES = 5


@takes_sets
def compare(
    models: Sequence[Model] | Mapping[str, Model],
    on: Sets,
    *,
    out: str | os.PathLike[str] | None = None,
    slices: Sequence[str] = (),
    expert_data: OneSet | None = None,
    model_labels: ModelLabels | None = None,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[InferenceOptions],
) -> dict[str, Any]:
    """Compare each model with the first one, on the same rows and the same hard subset.

    Args:
        models: Two or more models, each as in `evaluate`. Use a mapping to name them.
        on: One labelled set, or several.
        out: A folder for `report.html`, `comparison.json` and `changes.jsonl`, which has each row that a model fixes or
            breaks. By default, nothing is written.
        slices: Columns whose values are also scored separately.
        expert_data: A training set. An expert fitted on it chooses the hard subset. By default, the first model that has
            an expert chooses it.
        model_labels: The models' labels in the order of their logits, or a mapping that renames them.
        keep: Columns to copy into each line of `changes.jsonl`, after its `id`.
        reading: How to read the sets. See below.
        on_progress: A function that is called with each `Progress` update.
        **options: `precision`, `long`, `max_length`, `window` and `window_label`, as in `load_model`. They apply to
            every model. To compare these options, pass models that `load_model` has already opened.

    Returns:
        The content of `comparison.json`. `findings` is a list of sentences, and `sets[SET][MODEL]` has the scores. For
        each model but the first, these include its `difference` from the first, with a 95% interval and a p-value.

    Example:
        >>> result = nli_dist.compare({"plain": "runs/baseline", "robust": "runs/ldcrn"}, {"test": "test.jsonl"})
        >>> result["sets"]["test"]["robust"]["difference"]["all"]["interval"]
    """
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give two models or more. The first is the one that the others are compared with.")
    inputs, training = named_sets(on, reading), expert_set(expert_data, reading)
    named = models if isinstance(models, Mapping) else dict(zip(_model_names(models), models, strict=True))
    output = Output.at(out, ["changes.jsonl", "comparison.json"], [*inputs.values(), training], named.values())
    kept = KeptColumns.of(keep, ["set", "model", *Change.model_fields])
    classifiers = {name: load_copy(model, model_labels, options) for name, model in named.items()}
    first_name, first = next(iter(classifiers.items()))
    loaded = {name: each.load(first.labels, slices, kept.names) for name, each in inputs.items()}
    for name, model in classifiers.items():
        for set_name, rows in loaded.items():
            theirs, ours = (set(scoring_alignment(each.labels, rows.label_counts).labels) for each in (first, model))
            if ours != theirs:
                raise InputError(f"{name} and {first_name} would be scored in different labels on {set_name}.")
    hard_by = share_expert(list(classifiers.values()), training)
    for name, rows in loaded.items():
        warn_of_language(name, rows, classifiers)
    examples = {name: {key: Examples() for key in classifiers} for name in loaded}
    with output.lines("changes.jsonl") as write:
        sets = {
            name: _compare_on_set(name, rows, classifiers, hard_by, kept, write, examples[name], on_progress)
            for name, rows in loaded.items()
        }
    findings, errors = {}, {}
    for name, rows in loaded.items():
        by_model = {key: model_findings(scores, rows.names, examples[name][key]) for key, scores in sets[name].items()}
        findings[name] = list(difference_findings(sets[name]))
        findings[name] += [f"{key}: {text}" for key, each in by_model.items() for text in each.findings]
        errors[name] = {key: each.examples for key, each in by_model.items()}
    comparison = Comparison.model_validate(
        {
            "models": {name: model.summary() for name, model in classifiers.items()},
            "sets": sets,
            "columns": {name: rows.names for name, rows in loaded.items()},
            "findings": join_findings(findings),
            "errors": errors,
        }
    )
    result = comparison.model_dump()
    output.finish("comparison.json", result, lambda: comparison_page(comparison))
    return result


def _model_names(models: Sequence[Model]) -> list[str]:
    """Return the shortest names that tell the models apart."""
    full = [model.method_name if isinstance(model, Classifier) else os.fspath(model) for model in models]
    short = [name if ":/" in name else PurePosixPath(name.rstrip("/").removesuffix("/model")).name for name in full]
    numbered = [f"{n}. {name}" for n, name in enumerate(full, 1)]
    return next(names for names in (short, full, numbered) if len(set(names)) == len(names))


@dataclass
class _Changes:
    """Collects how one model's answers on a set differ from the first model's answers."""

    paired: dict[str, Paired] = field(default_factory=lambda: {"all": Paired(), "hard": Paired()})
    examples: dict[str, list[Change]] = field(default_factory=lambda: {"fixed": [], "broken": []})

    def add(self, before: np.ndarray, scored: Scored) -> dict[int, Change]:
        """Add a batch, and return its changed rows by position. `before` has the first model's answers, as this model's
        label ids."""
        keys = scored.group_keys
        was, now = scored.possible[np.arange(len(before)), before] & (before != NO_ANSWER), scored.correct
        self.paired["all"] += Paired.of(was, now, keys)
        if scored.hard is not None:
            self.paired["hard"] += Paired.of(was[scored.hard], now[scored.hard], keys[scored.hard])
        changes, ids = {}, user_values(scored.table.select(["id"]))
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
        return {part: Difference.of(paired) for part, paired in self.paired.items() if paired.rows}


def _compare_on_set(
    name: str,
    rows: Rows,
    models: Mapping[str, Classifier],
    hard_by: Classifier | None,
    kept: KeptColumns,
    write: Callable[[Iterable[Any]], object],
    examples: Mapping[str, Examples],
    on_progress: OnProgress,
) -> dict[str, ComparedScores]:
    first, *others = models
    first_labels = scoring_alignment(models[first].labels, rows.label_counts).labels
    first_predicted: list[np.ndarray] = []  # This takes one byte for each row.

    def stream(key: str) -> Iterator[Scored]:
        scored = examples[key].watch(score_rows(models[key], rows, hard_by=hard_by))
        return with_progress(scored, f"scoring {key} on {name}", rows, on_progress)

    def remember_first() -> Iterator[Scored]:
        for scored in stream(first):
            first_predicted.append(scored.predicted.astype(np.int8))
            yield scored

    def compared(key: str, changes: _Changes) -> Iterator[Scored]:
        for scored, before in zip(stream(key), first_predicted, strict=True):
            renumbered = np.array([*map(scored.alignment.index, first_labels), NO_ANSWER])
            changed = changes.add(renumbered[before], scored)
            user_columns = kept.values(scored.table)
            write(user_columns[row] | {"set": name, "model": key} | dict(change) for row, change in changed.items())
            yield scored

    results = {first: ComparedScores(**dict(sum_scores(models[first], rows, remember_first())))}
    for key in others:
        scores = sum_scores(models[key], rows, compared(key, changes := _Changes()))
        results[key] = ComparedScores(**dict(scores), difference=changes.differences(), examples=changes.examples)
    return results
