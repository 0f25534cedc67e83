"""The function `nli_dist.audit`."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.output import HARD, RECIPE, Output
from nli_dist.arguments.sets import (
    InputSet,
    OneSet,
    Reading,
    Sets,
    expert_set,
    fit_hypothesis_expert,
    named_sets,
    takes_sets,
)
from nli_dist.cluster.on_request import spreader
from nli_dist.commands.audit.findings import findings
from nli_dist.commands.audit.recipe import next_steps, recipe_text
from nli_dist.commands.audit.result import AuditResult
from nli_dist.data.corpus import label_indices, possible_labels
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.audit import audit_rows, count_shards, labels_of
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import plain
from nli_dist.labels import Alignment, align
from nli_dist.models.expert_cache import fit_folds, out_of_fold_predictor, text_predictor
from nli_dist.models.experts import is_hard, label_shares
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.wording import argument

_HARD_KEYS = ["premise", "hypothesis", "label"]

LogProbabilities = Iterator[tuple[pa.Table, np.ndarray]]
"""These are the tables of a set, each with an expert's log-probabilities for its rows."""


class _Expert(NamedTuple):
    batches: LogProbabilities
    alignment: Alignment
    shares: Sequence[float] | None
    """This is each label's share of the rows that the expert was fitted on, if that is known."""


@takes_sets
def audit(
    data: OneSet,
    *,
    against: Sets = (),
    out: str | os.PathLike[str] | None = None,
    hard: bool = False,
    expert_data: OneSet | None = None,
    expert_model: str | os.PathLike[str] | None = None,
    model_labels: ModelLabels | None = None,
    slices: Sequence[str] = (),
    cluster: bool = False,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> AuditResult:
    """Find the shortcuts in a corpus, and the rows that repeat in it. This needs no trained model.

    Args:
        data: A labelled set.
        against: Other sets. The audit counts the text that they share with `data`, and tests its shortcuts on them.
        out: A folder for `report.html`, `audit.json`, and a `recipe.yaml` that suits the findings. By default, nothing
            is written.
        hard: Whether to write the hard subset, the rows that an expert fails, to `hard.jsonl` in `out`. By default, the
            expert is an n-gram model of the hypothesis, cross-validated on `data`.
        expert_data: A training set to fit that expert on. This implies `hard`.
        expert_model: A trained hypothesis-only model to use as the expert. This implies `hard`.
        model_labels: The labels of `expert_model` in the order of its logits, or a mapping that renames them.
        slices: Columns whose values are also audited separately.
        cluster: Whether to count the rows in parallel on Ray.
        keep: Columns to copy into each line of `hard.jsonl`, after its `id`.
        reading: How to read the sets. See below.
        on_progress: A function that is called with each `Progress` update.

    Returns:
        The content of `audit.json`. `findings` is a list of sentences. The figures are under keys such as
        `hypothesis_only`, `words`, `artifacts`, `duplicates` and `leakage`. With `out`, `next` lists the next steps.
        A notebook displays it as the report, and `to_pandas()` has a row for each shortcut.

    Example:
        >>> result = nli_dist.audit("train.jsonl", against={"test": "test.jsonl"})
        >>> result["hypothesis_only"]["accuracy"], result["leakage"]["test"]["n"]
    """
    hard = hard or expert_data is not None or expert_model is not None
    if (hard and out is None) or (expert_data is not None and expert_model is not None):
        raise InputError("The hard subset needs a folder to go to, and one expert: a training set's or a model.")
    if keep and not hard:
        raise InputError(
            f"{argument('--keep')} adds columns to the hard subset. Ask for that too, as with {argument('--hard', True)}."
        )
    dataset, training = InputSet.of(data, reading), expert_set(expert_data, reading)
    others = named_sets(against, reading, ids=False)
    files = [HARD, "audit.json"] if hard else ["audit.json"]
    output = Output.at(out, files, [dataset, *others.values(), training], [expert_model])
    # When hard.jsonl is read as a set, a kept column must not be mistaken for one of these.
    kept = KeptColumns.of(keep, [*_HARD_KEYS, "gold_label"], plain)
    on_progress(Progress("reading the data"))
    rows = dataset.load(slices=slices, keep=kept.names)
    labels = labels_of(rows)
    loaded = {name: other.load() for name, other in others.items()}
    expert = _make_expert(dataset.source.spec, rows, labels, training, expert_model, model_labels) if hard else None
    with spreader(cluster) as spread:
        parts = spread.over(rows.shards, partial(count_shards, rows, labels))
        figures = audit_rows(rows, labels, parts, loaded, lambda n: on_progress(Progress("auditing", n, len(rows))))
    if expert is not None:
        figures["hard"] = _write_hard(expert, kept, output)
    result = AuditResult(findings=findings(figures), **figures)
    result.title = dataset.source.spec
    if out is not None and output.folder is not None:
        table, path = dataset.source.table, dataset.source.spec
        files = [RECIPE, f"audited{table.suffix}"] if table else [RECIPE]
        recipe = f"{os.fspath(out).rstrip('/')}/{RECIPE}" if all(map(output.may_write, files)) else None
        if recipe:
            if table:  # A recipe must name a file, so a table in memory is saved next to it.
                with output.writer(files[1]) as file:
                    table.write(file)
                path = str(output.folder / files[1])
            output.write(RECIPE, recipe_text(dataset, path, rows, result, slices).encode())
            result["recipe"] = output.file_record(RECIPE)
        result["next"] = next_steps(dataset, list(others.values()), result, recipe)
    output.finish("audit.json", result, result._page)
    return result


def _make_expert(
    name: str,
    rows: Rows,
    labels: tuple[str, ...],
    training: InputSet | None,
    model: str | os.PathLike[str] | None,
    model_labels: ModelLabels | None,
) -> _Expert:
    if model is not None:
        from nli_dist.commands.audit.model_expert import load_expert, log_probabilities  # This imports torch.

        classifier = load_expert(model, model_labels)
        alignment = align(classifier.labels, rows.label_counts)
        return _Expert(log_probabilities(classifier, name, rows), alignment, label_shares(classifier.expert))
    alignment = align(labels, rows.label_counts)
    if training is not None:
        fitted = fit_hypothesis_expert(training, labels)
        predict, shares = text_predictor(fitted), label_shares(fitted)
    else:
        predict = out_of_fold_predictor("hypothesis", fit_folds("hypothesis", rows, labels, 0, Cache.at()), 0)
        numbers = label_indices(pa.chunked_array([list(rows.label_counts)]), alignment)
        shares = tuple(np.bincount(numbers, list(rows.label_counts.values()), len(labels)) / len(rows))
    return _Expert(((table, predict(table)) for table in rows.shards), alignment, shares)


def _write_hard(expert: _Expert, kept: KeptColumns, output: Output) -> dict[str, Any]:
    count, alignment = 0, expert.alignment
    with output.lines(HARD) as write:
        for table, log_probabilities in expert.batches:
            possible = possible_labels(table["label"], alignment.labels)[:, alignment.from_model]
            hard = table.filter(is_hard(log_probabilities, possible, expert.shares))
            pairs = hard.select(_HARD_KEYS).to_pylist()
            write(user_columns | pair for user_columns, pair in zip(kept.values(hard), pairs, strict=True))
            count += len(hard)
    return {"n": count, "file": f"{output.folder}/{HARD}"}
