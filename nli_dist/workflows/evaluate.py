"""`nli-dist evaluate`."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from nli_dist.errors import InputError
from nli_dist.evaluation.tally import Scored, Tally
from nli_dist.inference.scoring import Answers, set_scores
from nli_dist.inference.stress import stress_hits, stress_sample, stress_scores
from nli_dist.labels import align
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.workflows.models import Model, load_model
from nli_dist.workflows.output import Output
from nli_dist.workflows.progress import OnProgress, Progress, ignore
from nli_dist.workflows.sets import Data, Sets, expert_from, expert_source, load_sets, named_sources


def evaluate(
    model: Model,
    data: Sets,
    *,
    out: str | os.PathLike[str] | None = None,
    rule: str | None = None,
    strength: float | None = None,
    slices: Sequence[str] = (),
    stress_rows: int = 0,
    expert_data: Data | None = None,
    model_labels: Sequence[str] | None = None,
    reading: Mapping[str, Any] | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Score a model on labelled sets, in this process. Returns `debias` and `sets`, as in `metrics.json`.

    `out` gets a page, the scores, and each row's prediction. The stress tests and probes use `stress_rows` of each set.
    `expert_data` is a training set whose expert decides what is hard, in place of the model's own.
    `reading` takes a recipe's `columns`, `labels`, `encoding` and `skip_bad_rows`.
    """
    if stress_rows < 0:
        raise InputError("The number of rows for the stress tests cannot be negative.")
    sources, training = named_sources(data), expert_source(expert_data)
    output = Output.at(out, ["predictions.jsonl", "evaluation.json"], [*sources.values(), *training], [model])
    classifier = copy.copy(load_model(model, labels=model_labels))
    loaded = load_sets(sources, classifier.labels, reading, slices)
    expert = expert_from(training[0], classifier.labels, reading) if training else None
    classifier.expert = classifier.expert or expert
    debias, sets = classifier.debias_with(rule, strength), {}
    with output.lines("predictions.jsonl") as write:
        for name, rows in loaded.items():
            tally, done = Tally(align(classifier.labels, rows.label_counts)), 0
            for table in rows.shards:
                on_progress(Progress(f"scoring {name}", done, len(rows)))
                scored = Answers.of(classifier, table, tally.alignment, expert).scored(debias)
                tally.add(scored)
                write(_row(name, table, scored, classifier.labels, row) for row in range(len(table)))
                done += len(table)
            sets[name] = set_scores(tally, rows, classifier.aligned_labels)
            if stress_rows:
                on_progress(Progress(f"stress-testing {name}"))
                sample = stress_sample(rows, stress_rows)
                sets[name]["stress"] = stress_scores(
                    stress_hits(classifier, debias, sample, tally.alignment), len(sample)
                )
    result = {"method": classifier.method_name, "debias": asdict(debias), "sets": sets}
    title = os.fspath(model) if isinstance(model, str | os.PathLike) else classifier.method_name
    output.finish("evaluation.json", result, lambda: evaluation_page(title, result))
    return result


def _row(name: str, table: pa.Table, scored: Scored, labels: Sequence[str], row: int) -> dict[str, Any]:
    return {
        "set": name,
        "premise": table["premise"][row].as_py(),
        "hypothesis": table["hypothesis"][row].as_py(),
        "gold": scored.alignment.labels[scored.gold[row]],
        "label": scored.alignment.labels[scored.predicted[row]],
        "probabilities": dict(zip(labels, scored.probabilities[row].tolist(), strict=True)),
        "hard": None if scored.hard is None else bool(scored.hard[row]),
    }
