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
from nli_dist.arguments.scoring import (
    InferenceOptions,
    load_copy,
    read_as_in_training,
    share_expert,
    warn_of_language,
    with_progress,
)
from nli_dist.arguments.sets import OneSet, Reading, Sets, expert_set, takes_sets
from nli_dist.arguments.suites import Suites, load_suites, sets_and_suites
from nli_dist.commands.compare.page import comparison_page, difference_findings, suite_findings
from nli_dist.data.rows import Rows
from nli_dist.data.suites import Suite
from nli_dist.errors import InputError
from nli_dist.evaluation.examples import Examples
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.scored import NO_ANSWER, Scored, scoring_alignment
from nli_dist.evaluation.scores import Change, ComparedScores, ComparedSuite, Comparison, Difference
from nli_dist.evaluation.suites import SetAnswers, suite_scores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.inference.suites import gather_answers, score_two_way
from nli_dist.io.readers.columns import user_values
from nli_dist.progress import OnProgress, ignore
from nli_dist.reports.findings import model_findings
from nli_dist.reports.page import Page
from nli_dist.reports.records import difference_record, set_record, suite_records
from nli_dist.reports.results import Record, Report
from nli_dist.reports.text import join_findings

_EXAMPLES = 5

Write = Callable[[Iterable[Any]], object]


class CompareResult(Report):
    """The content of `comparison.json`. Its DataFrame has a row for each set and model."""

    def _page(self) -> Page:
        return comparison_page(Comparison.model_validate(self))

    def _records(self) -> Iterator[Record]:
        comparison = Comparison.model_validate(self)
        for name, models in comparison.sets.items():
            for model, scores in models.items():
                change = scores.difference.get("all")
                difference = difference_record(change.accuracy, change.interval, change.p_value) if change else {}
                yield {"set": name, "model": model, **set_record(scores), **difference}
        for suite_name, suite in comparison.suites.items():
            for model, of_suite in suite.models.items():
                yield from suite_records(suite_name, of_suite, model=model)


@takes_sets
def compare(
    models: Sequence[Model] | Mapping[str, Model],
    on: Sets | None = None,
    *,
    suites: Suites | None = None,
    out: str | os.PathLike[str] | None = None,
    slices: Sequence[str] = (),
    expert_data: OneSet | None = None,
    model_labels: ModelLabels | None = None,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[InferenceOptions],
) -> CompareResult:
    """Compare each model with the first one, on the same rows and the same hard subset.

    Args:
        models: Two or more models, each as in `evaluate`. Use a mapping to name them.
        on: One labelled set, or several. It may be left out if there is a suite.
        suites: One suite or several, as in `evaluate`.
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
        `suites[NAME]["mean"][MODEL]` is a suite's mean, and `suites[NAME]["models"][MODEL]` has all of its scores.
        A notebook displays it as the report, and `to_pandas()` has a row for each set and model.

    Example:
        >>> result = nli_dist.compare({"plain": "runs/baseline", "robust": "runs/ldcrn"}, {"test": "test.jsonl"})
        >>> result["sets"]["test"]["robust"]["difference"]["all"]["interval"]
    """
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give two models or more. The first is the one that the others are compared with.")
    inputs, folders = sets_and_suites(on, suites, reading, [*slices, *keep])
    training = expert_set(expert_data, reading)
    read = [*inputs.values(), *folders.values(), training]
    named = models if isinstance(models, Mapping) else dict(zip(_model_names(models), models, strict=True))
    output = Output.at(out, ["changes.jsonl", "comparison.json"], read, named.values())
    kept = KeptColumns.of(keep, ["set", "model", *Change.model_fields])
    classifiers = {name: load_copy(model, model_labels, options) for name, model in named.items()}
    first_name, first = next(iter(classifiers.items()))
    inputs = {name: read_as_in_training(each, *classifiers.values()) for name, each in inputs.items()}
    loaded = {name: each.load(first.labels, slices, kept.names) for name, each in inputs.items()}
    for name, model in classifiers.items():
        for set_name, rows in loaded.items():
            theirs, ours = (set(scoring_alignment(each.labels, rows.label_counts).labels) for each in (first, model))
            if ours != theirs:
                raise InputError(f"{name} and {first_name} would be scored in different labels on {set_name}.")
    loaded_suites = load_suites(folders, classifiers)
    hard_by = share_expert(list(classifiers.values()), training)
    for name, rows in loaded.items():
        warn_of_language(name, rows, classifiers)
    examples = {name: {key: Examples() for key in classifiers} for name in loaded}
    with output.lines("changes.jsonl") as write:
        sets = {
            name: _compare_on_set(name, rows, classifiers, hard_by, kept, write, examples[name], on_progress)
            for name, rows in loaded.items()
        }
        of_suites = {
            name: _compare_on_suite(name, suite, classifiers, write, on_progress)
            for name, suite in loaded_suites.items()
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
            "suites": of_suites,
            "columns": {name: rows.names for name, rows in loaded.items()},
            "findings": [*join_findings(findings), *suite_findings(of_suites)],
            "errors": errors,
        }
    )
    result = CompareResult(comparison.model_dump())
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
    write: Write,
    examples: Mapping[str, Examples],
    on_progress: OnProgress,
) -> dict[str, ComparedScores]:
    streams = {key: examples[key].watch(score_rows(model, rows, hard_by=hard_by)) for key, model in models.items()}
    return {
        key: ComparedScores(
            **dict(sum_scores(models[key], rows, stream)),
            difference=changes.differences() if changes else {},
            examples=changes.examples if changes else {},
        )
        for key, stream, changes in _against_first(name, rows, streams, kept, write, on_progress)
    }


def _compare_on_suite(
    name: str, suite: Suite, models: Mapping[str, Classifier], write: Write, on_progress: OnProgress
) -> ComparedSuite:
    answers: dict[str, dict[str, SetAnswers]] = {key: {} for key in models}
    for set_name, rows in suite.items():
        streams = {key: score_two_way(model, rows) for key, model in models.items()}
        for key, stream, _ in _against_first(f"{name}/{set_name}", rows, streams, KeptColumns({}), write, on_progress):
            answers[key][set_name] = gather_answers(stream)
    first = next(iter(answers.values()))
    scores: dict[Any, Any] = {
        key: suite_scores(suite, each, None if each is first else first) for key, each in answers.items()
    }
    return ComparedSuite(mean={key: each.mean for key, each in scores.items()}, models=scores)


def _against_first(
    name: str,
    rows: Rows,
    streams: Mapping[str, Iterator[Scored]],
    kept: KeptColumns,
    write: Write,
    on_progress: OnProgress,
) -> Iterator[tuple[str, Iterator[Scored], _Changes | None]]:
    """Yield each model's name and its stream, which must be read to its end before the next one.

    Each later model's stream writes the rows whose outcome differs from the first model's, and collects its changes.
    """
    first_predicted: list[tuple[tuple[str, ...], np.ndarray]] = []  # This takes one byte for each row.

    def remembered(stream: Iterator[Scored]) -> Iterator[Scored]:
        for scored in stream:
            first_predicted.append((scored.alignment.labels, scored.predicted.astype(np.int8)))
            yield scored

    def compared(key: str, stream: Iterator[Scored], changes: _Changes) -> Iterator[Scored]:
        for scored, (labels, before) in zip(stream, first_predicted, strict=True):
            renumbered = np.array([*map(scored.alignment.index, labels), NO_ANSWER])
            changed = changes.add(renumbered[before], scored)
            user_columns = kept.values(scored.table)
            write(user_columns[row] | {"set": name, "model": key} | dict(change) for row, change in changed.items())
            yield scored

    for number, (key, stream) in enumerate(streams.items()):
        shown, changes = with_progress(stream, f"scoring {key} on {name}", rows, on_progress), _Changes()
        yield (key, compared(key, shown, changes), changes) if number else (key, remembered(shown), None)
