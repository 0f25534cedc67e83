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
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import (
    Evaluation,
)
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.reports.text import precision_notes

_KEYS = ("set", "premise", "hypothesis", "gold", "label", "probabilities", "hard")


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
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Score a model on labelled sets, in this process. Returns `debias` and `sets`, as in `metrics.json`.

    `out` gets a page, the scores, and each row's prediction with its `id` and the columns in `keep`.
    The stress tests and probes use `stress_rows` of each set.
    `expert_data` is a training set whose expert decides what is hard, in place of the model's own.
    `precision` is as in `load_model`, and the result names the one that was used.
    """
    if stress_rows < 0:
        raise InputError("The number of rows for the stress tests cannot be negative.")
    given, training = named_sets(data, reading), expert_set(expert_data, reading)
    output = Output.at(out, ["predictions.jsonl", "evaluation.json"], sources_of(*given.values(), training), [model])
    own = OwnColumns.of(keep, _KEYS)
    classifier = copy.copy(load_model(model, labels=model_labels, precision=precision))
    loaded = {name: each.load(classifier.labels, slices, own.names) for name, each in given.items()}
    hard_by = share_expert([classifier], training)
    classifier.debias = classifier.debias_with(rule, strength)
    notes = [note for name, rows in loaded.items() for note in warn_of_language(name, rows, {"": classifier})]
    notes += precision_notes("The model", classifier.precision)

    with output.lines("predictions.jsonl") as write:

        def written(name: str, rows: Rows) -> Iterator[Scored]:
            stream = score_rows(classifier, rows, hard_by=hard_by)
            for scored in with_progress(stream, f"scoring {name}", rows, on_progress):
                write(_lines(name, scored, classifier.labels, own))
                yield scored
            if stress_rows:
                on_progress(Progress(f"stress-testing {name}"))

        sets = {
            name: sum_scores(classifier, rows, written(name, rows), stress_rows=stress_rows)
            for name, rows in loaded.items()
        }
    evaluation = Evaluation(
        method=classifier.method_name, debias=classifier.debias, precision=classifier.precision, sets=sets
    )
    result = evaluation.model_dump()
    title = os.fspath(model) if isinstance(model, str | os.PathLike) else classifier.method_name
    output.finish("evaluation.json", result, lambda: evaluation_page(title, evaluation, notes))
    return result


def _lines(name: str, scored: Scored, labels: Sequence[str], own: OwnColumns) -> Iterator[dict[str, Any]]:
    pairs = scored.table.select(["premise", "hypothesis"]).to_pylist()
    for row, (start, pair) in enumerate(zip(own.values(scored.table), pairs, strict=True)):
        yield {
            **start,
            "set": name,
            **pair,
            "gold": scored.alignment.labels[scored.gold[row]],
            "label": scored.alignment.labels[scored.predicted[row]],
            "probabilities": dict(zip(labels, scored.probabilities[row].tolist(), strict=True)),
            "hard": None if scored.hard is None else bool(scored.hard[row]),
        }
