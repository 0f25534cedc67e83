"""`nli-dist compare`."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.tally import Scored, Tally
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import Answers, set_scores
from nli_dist.labels import align
from nli_dist.models.experts import Expert
from nli_dist.reports.comparison import comparison_page
from nli_dist.workflows.models import Model, load_model
from nli_dist.workflows.output import Output
from nli_dist.workflows.progress import OnProgress, Progress, ignore
from nli_dist.workflows.sets import Data, Sets, expert_from, expert_source, load_sets, named_sources

_EXAMPLES = 5


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    on: Sets,
    *,
    out: str | os.PathLike[str] | None = None,
    expert_data: Data | None = None,
    model_labels: Sequence[str] | None = None,
    reading: Mapping[str, Any] | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Compare each model with the first, on the same rows.

    All share one hard subset: by the expert of `expert_data`, or else that of the first model that has one.
    """
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give two models or more. The first is the one that the others are compared with.")
    sources, training = named_sources(on), expert_source(expert_data)
    named = models if isinstance(models, Mapping) else dict(zip(_names(models), models, strict=True))
    output = Output.at(out, ["changes.jsonl", "comparison.json"], [*sources.values(), *training], named.values())
    classifiers = {name: copy.copy(load_model(model, labels=model_labels)) for name, model in named.items()}
    first_name, first = next(iter(classifiers.items()))
    loaded = load_sets(sources, first.labels, reading)
    for name, model in classifiers.items():
        for set_name, rows in loaded.items():
            if set(align(model.labels, rows.label_counts).labels) != set(align(first.labels, rows.label_counts).labels):
                raise InputError(f"{name} and {first_name} would be scored in different labels on {set_name}.")
    expert = expert_from(training[0], first.labels, reading) if training else None
    for model in classifiers.values() if training else ():
        model.expert = model.expert or expert_from(training[0], model.labels, reading)
    with output.lines("changes.jsonl") as write:
        sets = {name: _compare_on(name, rows, classifiers, expert, write, on_progress) for name, rows in loaded.items()}
    described = {
        name: {"method": model.method_name, "debias": asdict(model.debias)} for name, model in classifiers.items()
    }
    result = {"models": described, "sets": sets}
    output.finish("comparison.json", result, lambda: comparison_page(result))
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


def _compare_on(
    name: str,
    rows: Rows,
    models: Mapping[str, Classifier],
    expert: Expert | None,
    write: Callable[[Iterable[Any]], object],
    on_progress: OnProgress,
) -> dict[str, Any]:
    tallies = {key: Tally(align(model.labels, rows.label_counts)) for key, model in models.items()}
    first, *others = models
    paired = {key: {"all": Paired(), "hard": Paired()} for key in others}
    examples: dict[str, dict[str, list[Any]]] = {key: {"fixed": [], "broken": []} for key in others}
    done = 0
    for table in rows.shards:
        on_progress(Progress(f"comparing on {name}", done, len(rows)))
        answers = {
            key: Answers.of(model, table, tallies[key].alignment, expert if key == first else None)
            for key, model in models.items()
        }
        hard = next((each.hard for each in answers.values() if each.hard is not None), None)
        scored = {key: replace(each, hard=hard).scored(models[key].debias) for key, each in answers.items()}
        for key, each in scored.items():
            tallies[key].add(each)
        for key in others:
            before, after = scored[first].correct, scored[key].correct
            paired[key]["all"] += Paired.of(before, after)
            if hard is not None:
                paired[key]["hard"] += Paired.of(before[hard], after[hard])
            changes = list(_changes(table, scored[first], scored[key]))
            write({"set": name, "model": key, **change} for change in changes)
            for kind, kept in examples[key].items():
                kept += [change for change in changes if change["change"] == kind][: _EXAMPLES - len(kept)]
        done += len(table)
    found = {key: set_scores(tallies[key], rows, model.aligned_labels) for key, model in models.items()}
    for key in others:
        found[key]["difference"] = {part: _difference(counts) for part, counts in paired[key].items() if counts.rows}
        found[key]["examples"] = examples[key]
    return found


def _changes(table: pa.Table, before: Scored, after: Scored) -> Iterator[dict[str, Any]]:
    correct = after.correct
    for row in np.flatnonzero(before.correct != correct):
        yield {
            "change": "fixed" if correct[row] else "broken",
            "premise": table["premise"][row].as_py(),
            "hypothesis": table["hypothesis"][row].as_py(),
            "gold": after.alignment.labels[after.gold[row]],
            "before": before.alignment.labels[before.predicted[row]],
            "after": after.alignment.labels[after.predicted[row]],
        }


def _difference(paired: Paired) -> dict[str, Any]:
    return {
        "accuracy": paired.difference,
        "interval": list(paired.interval()),
        "fixed": paired.fixed,
        "broken": paired.broken,
    }
