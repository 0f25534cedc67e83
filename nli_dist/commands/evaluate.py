"""`nli-dist evaluate`."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any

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
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.examples import Examples
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import (
    Evaluation,
)
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.reports.findings import conclude
from nli_dist.reports.text import model_notes, named_findings

_KEYS = ("set", "premise", "hypothesis", "gold", "label", "probabilities", "hard", "truncated", "error")


@documents_reading
def evaluate(
    model: Model,
    data: Sets,
    *,
    out: str | os.PathLike[str] | None = None,
    rule: str | None = None,
    strength: float | None = None,
    slices: Sequence[str] = (),
    stress_rows: int = 0,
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
    """Score a model on labelled sets, in this process. Returns `findings`, and `debias` and `sets` as in `metrics.json`.

    `out` gets a page, the scores, and each row's prediction with its `id` and the columns in `keep`.
    The stress tests and probes use `stress_rows` of each set.
    `expert_data` is a training set whose expert decides what is hard, in place of the model's own.
    `precision` and the settings for `long` pairs are as in `load_model`, and the result names those that were used.
    """
    if stress_rows < 0:
        raise InputError("The number of rows for the stress tests cannot be negative.")
    given, training = named_sets(data, reading), expert_set(expert_data, reading)
    output = Output.at(out, ["predictions.jsonl", "evaluation.json"], sources_of(*given.values(), training), [model])
    classifier = copy.copy(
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
    own = OwnColumns.of(keep, [*_KEYS, *["evidence"] * bool(classifier.windowing)])
    loaded = {name: each.load(classifier.labels, slices, own.names) for name, each in given.items()}
    hard_by = share_expert([classifier], training)
    classifier.debias = classifier.debias_with(rule, strength)
    notes = [note for name, rows in loaded.items() for note in warn_of_language(name, rows, {"": classifier})]
    notes += model_notes("The model", classifier.summary())
    examples = {name: Examples() for name in loaded}

    with output.lines("predictions.jsonl") as write:

        def written(name: str, rows: Rows) -> Iterator[Scored]:
            stream = examples[name].watch(score_rows(classifier, rows, hard_by=hard_by))
            for scored in with_progress(stream, f"scoring {name}", rows, on_progress):
                write(_lines(name, scored, classifier.labels, own))
                yield scored
            if stress_rows:
                on_progress(Progress(f"stress-testing {name}"))

        sets = {
            name: sum_scores(classifier, rows, written(name, rows), stress_rows=stress_rows)
            for name, rows in loaded.items()
        }
    concluded = {name: conclude(sets[name], rows.names, examples[name]) for name, rows in loaded.items()}
    evaluation = Evaluation(
        **dict(classifier.summary()),
        sets=sets,
        columns={name: dict(rows.names) for name, rows in loaded.items()},
        findings=named_findings({name: own.findings for name, own in concluded.items()}),
        examples={name: own.examples for name, own in concluded.items()},
    )
    result = evaluation.model_dump()
    title = os.fspath(model) if isinstance(model, str | os.PathLike) else classifier.method_name
    output.finish("evaluation.json", result, lambda: evaluation_page(title, evaluation, notes))
    return result


def _lines(name: str, scored: Scored, labels: Sequence[str], own: OwnColumns) -> Iterator[dict[str, Any]]:
    pairs, read = scored.table.select(["premise", "hypothesis"]).to_pylist(), scored.logits.what_was_read()
    for row, (start, pair) in enumerate(zip(own.values(scored.table), pairs, strict=True)):
        error = scored.unreadable[row]
        yield {
            **start,
            "set": name,
            **pair,
            "gold": scored.gold_name(row),
            "label": scored.name_of(scored.predicted[row]),
            "probabilities": None if error else dict(zip(labels, scored.probabilities[row].tolist(), strict=True)),
            "hard": None if scored.hard is None else bool(scored.hard[row]),
            **read[row],
            **({"error": error} if error else {}),
        }
