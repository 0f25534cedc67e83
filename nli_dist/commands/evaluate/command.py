"""The function `nli_dist.evaluate`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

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
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.examples import Examples
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import Evaluation
from nli_dist.evaluation.suites import SetAnswers, suite_scores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.inference.suites import gather_answers, score_two_way
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.evaluation import all_findings, evaluation_page
from nli_dist.reports.findings import model_findings
from nli_dist.reports.notes import model_notes
from nli_dist.reports.page import Page
from nli_dist.reports.records import evaluation_records
from nli_dist.reports.results import Record, Report

_OUTPUT_KEYS = ("set", "premise", "hypothesis", "gold", "label", "probabilities", "hard", "truncated", "error")


class EvaluateResult(Report):
    """The content of `evaluation.json`. Its DataFrame has a row for each set."""

    notes: Sequence[str] = ()

    def _page(self) -> Page:
        return evaluation_page(self.title, Evaluation.model_validate(self), self.notes)

    def _records(self) -> Iterator[Record]:
        return evaluation_records(self)


@takes_sets
def evaluate(
    model: Model,
    data: Sets | None = None,
    *,
    suites: Suites | None = None,
    out: str | os.PathLike[str] | None = None,
    rule: str | None = None,
    strength: float | None = None,
    slices: Sequence[str] = (),
    stress_rows: int = 0,
    expert_data: OneSet | None = None,
    model_labels: ModelLabels | None = None,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
    **options: Unpack[InferenceOptions],
) -> EvaluateResult:
    """Score a model on labelled sets in this process, and report the shortcuts that it uses.

    Args:
        model: A run's folder, an MLflow URI, a Hugging Face classifier, or a model from `load_model`.
        data: One labelled set, or several. It may be left out if there is a suite.
        suites: One suite or several: a folder in which each file is a set, a list of such folders, or a mapping from
            names to them. A suite is scored by the mean over its sets of entailed-or-not balanced accuracy.
        out: A folder for `report.html`, `evaluation.json` and `predictions.jsonl`. By default, nothing is written.
        rule: A debiasing rule to use instead of the one saved with the model.
        strength: A debiasing strength to use instead of the one saved with the model.
        slices: Columns whose values are also scored separately.
        stress_rows: How many rows of each set the stress tests and probes use. 0 skips them.
        expert_data: A training set. An expert fitted on it chooses the hard subset, instead of the model's expert.
        model_labels: The model's labels in the order of its logits, or a mapping that renames them.
        keep: Columns to copy into each line of `predictions.jsonl`, after its `id`.
        reading: How to read the sets. See below.
        on_progress: A function that is called with each `Progress` update.
        **options: `precision`, `long`, `max_length`, `window` and `window_label`, as in `load_model`.

    Returns:
        The content of `evaluation.json`. `findings` is a list of sentences, `sets` has the scores of each set as in a
        run's `metrics.json`, `suites[NAME]["mean"]` is a suite's mean, and `debias` has the rule and strength that
        were used. A notebook displays it as the report, and `to_pandas()` has a row for each set.

    Example:
        >>> result = nli_dist.evaluate("runs/baseline", {"test": "test.jsonl"}, slices=["genre"])
        >>> result["sets"]["test"]["accuracy"]
    """
    if stress_rows < 0:
        raise InputError("The number of rows for the stress tests cannot be negative.")
    inputs, folders = sets_and_suites(data, suites, reading, [*slices, *keep])
    training = expert_set(expert_data, reading)
    read = [*inputs.values(), *folders.values(), training]
    output = Output.at(out, ["predictions.jsonl", "evaluation.json"], read, [model])
    classifier = load_copy(model, model_labels, options)
    kept = KeptColumns.of(keep, [*_OUTPUT_KEYS, "evidence"] if classifier.windowing else _OUTPUT_KEYS)
    inputs = {name: read_as_in_training(each, classifier) for name, each in inputs.items()}
    loaded = {name: each.load(classifier.labels, slices, kept.names) for name, each in inputs.items()}
    loaded_suites = load_suites(folders, {"the model": classifier})
    hard_by = share_expert([classifier], training)
    classifier.debias = classifier.debias_with(rule, strength)
    notes = [note for name, rows in loaded.items() for note in warn_of_language(name, rows, {"": classifier})]
    notes += model_notes("The model", classifier.summary())
    examples = {name: Examples() for name in loaded}

    with output.lines("predictions.jsonl") as write:

        def written(name: str, rows: Rows, stream: Iterator[Scored], columns: KeptColumns) -> Iterator[Scored]:
            for scored in with_progress(stream, f"scoring {name}", rows, on_progress):
                write(_prediction_lines(name, scored, classifier, columns))
                yield scored

        def score_and_write(name: str, rows: Rows) -> Iterator[Scored]:
            yield from written(name, rows, examples[name].watch(score_rows(classifier, rows, hard_by=hard_by)), kept)
            if stress_rows:
                on_progress(Progress(f"stress-testing {name}"))

        def answers(name: str, rows: Rows) -> SetAnswers:
            return gather_answers(written(name, rows, score_two_way(classifier, rows), KeptColumns({})))

        sets = {
            name: sum_scores(classifier, rows, score_and_write(name, rows), stress_rows=stress_rows)
            for name, rows in loaded.items()
        }
        of_suites = {
            name: suite_scores(suite, {key: answers(f"{name}/{key}", rows) for key, rows in suite.items()})
            for name, suite in loaded_suites.items()
        }
    conclusions = {name: model_findings(sets[name], rows.names, examples[name]) for name, rows in loaded.items()}
    evaluation = Evaluation(
        **dict(classifier.summary()),
        sets=sets,
        suites=of_suites,
        columns={name: dict(rows.names) for name, rows in loaded.items()},
        findings=all_findings({name: each.findings for name, each in conclusions.items()}, of_suites),
        examples={name: each.examples for name, each in conclusions.items()},
    )
    result = EvaluateResult(evaluation.model_dump())
    result.notes = notes
    result.title = os.fspath(model) if isinstance(model, str | os.PathLike) else classifier.method_name
    output.finish("evaluation.json", result, result._page)
    return result


def _prediction_lines(name: str, scored: Scored, model: Classifier, kept: KeptColumns) -> Iterator[dict[str, Any]]:
    pairs = scored.table.select(["premise", "hypothesis"]).to_pylist()
    verdicts = model.verdicts([pair["premise"] for pair in pairs], scored.logits)
    for row, (user_columns, pair) in enumerate(zip(kept.values(scored.table), pairs, strict=True)):
        error, verdict = scored.problems[row], verdicts[row]
        yield {
            **user_columns,
            "set": name,
            **pair,
            "gold": scored.gold_name(row),
            "label": scored.name_of(scored.predicted[row]),
            "probabilities": None if error else verdict["probabilities"],
            "hard": None if scored.hard is None else bool(scored.hard[row]),
            **{key: verdict[key] for key in ("truncated", "evidence") if key in verdict},
            **({"error": error} if error else {}),
        }
