"""`nli-dist audit`."""

import copy
import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import log_softmax

from nli_dist.arguments.kept_columns import OwnColumns
from nli_dist.arguments.output import HARD, RECIPE, Output
from nli_dist.arguments.sets import (
    GivenSet,
    OneSet,
    Reading,
    Sets,
    documents_reading,
    expert_from,
    expert_set,
    named_sets,
    sources_of,
)
from nli_dist.cluster.on_request import spreader
from nli_dist.commands.audit.findings import findings
from nli_dist.commands.audit.page import audit_page
from nli_dist.commands.audit.recipe import next_steps, recipe_text
from nli_dist.data.corpus import label_indices, possible_labels
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.errors import InputError
from nli_dist.evaluation.audit import audit_rows, count_shards, labels_of
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import plain
from nli_dist.labels import Alignment, align
from nli_dist.models.expert_cache import fit_folds, out_of_fold_predictor, text_predictor
from nli_dist.models.experts import is_hard, label_shares
from nli_dist.plurals import counted
from nli_dist.progress import OnProgress, Progress, ignore

if TYPE_CHECKING:
    from nli_dist.inference.classifier import Classifier

logger = logging.getLogger("nli_dist")

_HARD_KEYS = ["premise", "hypothesis", "label"]

Opinions = Iterator[tuple[pa.Table, np.ndarray]]
"""A set's tables, each with an expert's log-probabilities."""


class _Expert(NamedTuple):
    opinions: Opinions
    alignment: Alignment
    shares: Sequence[float] | None
    """Each label's share of the rows that the expert was fitted on, if that is known."""


@documents_reading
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
) -> dict[str, Any]:
    """Find a corpus's shortcuts, what repeats in it, what it shares with the sets in `against`, and whether its
    shortcuts work on those.

    `hard` writes its hard subset to `out`: by a trained `expert_model`, by the n-gram expert of `expert_data`, or
    else by its own n-gram expert, out of fold. Its lines have `id` and the columns in `keep`.
    `slices` are columns whose values are also audited apart. With `out`, the result says what to do `next`, and
    `out` gets a `recipe.yaml` that suits the findings.
    `cluster` spreads the pass over the rows on Ray.
    """
    hard = hard or expert_data is not None or expert_model is not None
    if (hard and out is None) or (expert_data is not None and expert_model is not None):
        raise InputError("The hard subset needs a folder to go to, and one expert: a training set's or a model.")
    if keep and not hard:
        raise InputError("--keep adds columns to the hard subset. Ask for that too, as with --hard.")
    given, training = GivenSet.of(data, reading), expert_set(expert_data, reading)
    others = named_sets(against, reading, ids=False, required=False)
    output = Output.at(
        out, [*[HARD] * hard, "audit.json"], sources_of(given, *others.values(), training), [expert_model]
    )
    own = OwnColumns.of(keep, [*_HARD_KEYS, "gold_label"], plain)  # read back, no kept column may pass for one of these
    on_progress(Progress("reading the data"))
    rows = given.load(slices=slices, keep=own.names)
    labels = labels_of(rows)
    loaded = {name: other.load() for name, other in others.items()}
    expert = _expert(given.source.spec, rows, labels, training, expert_model, model_labels) if hard else None
    with spreader(cluster) as spread:
        parts = spread.over(rows.shards, partial(count_shards, rows, labels))
        result = audit_rows(
            rows, labels, parts, loaded, lambda done: on_progress(Progress("auditing", done, len(rows)))
        )
    if expert is not None:
        result["hard"] = _write_hard(expert, own, output)
    result = {"findings": findings(result), **result}
    if out is not None and output.folder is not None:
        table, path = given.source.table, given.source.spec
        files = [RECIPE, f"audited{table.suffix}"] if table else [RECIPE]
        recipe = f"{os.fspath(out).rstrip('/')}/{RECIPE}" if all(map(output.may_write, files)) else None
        if recipe:
            if table:  # a recipe needs a file, and a table in memory leaves none in the cache
                with output.writer(files[1]) as file:
                    table.write(file)
                path = str(output.folder / files[1])
            output.write(RECIPE, recipe_text(given, path, rows, result, slices).encode())
            result["recipe"] = output.receipt(RECIPE)
        result["next"] = next_steps(given, list(others.values()), result, recipe)
    output.finish("audit.json", result, lambda: audit_page(given.source.spec, result))
    return result


def _expert(
    name: str,
    rows: Rows,
    labels: tuple[str, ...],
    training: GivenSet | None,
    model: str | os.PathLike[str] | None,
    model_labels: ModelLabels | None,
) -> _Expert:
    if model is not None:
        from nli_dist.arguments.models import load_model  # only here does an audit need torch

        classifier = copy.copy(load_model(model, labels=model_labels))
        classifier.debias = Debias()
        alignment = align(classifier.labels, rows.label_counts)
        return _Expert(_opinions_of(classifier, name, rows), alignment, label_shares(classifier.expert))
    alignment = align(labels, rows.label_counts)
    if training is not None:
        fitted = expert_from(training, labels)
        predict, shares = text_predictor(fitted), label_shares(fitted)
    else:
        predict = out_of_fold_predictor("hypothesis", fit_folds("hypothesis", rows, labels, 0, Cache.at()), 0)
        numbers = label_indices(pa.chunked_array([list(rows.label_counts)]), alignment)
        shares = tuple(np.bincount(numbers, list(rows.label_counts.values()), len(labels)) / len(rows))
    return _Expert(((table, predict(table)) for table in rows.shards), alignment, shares)


def _opinions_of(model: "Classifier", name: str, rows: Rows) -> Opinions:
    from nli_dist.inference.scoring import score_rows

    model.warn_of_unknown(name, *sample_texts(rows, 1000))
    truncated = 0
    for scored in score_rows(model, rows.shards):
        truncated += scored.logits.truncated
        yield scored.table, log_softmax(scored.logits.plain / model.temperature, axis=1)
    if truncated:
        logger.warning("%s: %s truncated for the expert model.", name, counted(truncated, "pair was", "pairs were"))


def _write_hard(expert: _Expert, own: OwnColumns, output: Output) -> dict[str, Any]:
    count, alignment = 0, expert.alignment
    with output.lines(HARD) as write:
        for table, opinion in expert.opinions:
            possible = possible_labels(table["label"], alignment.labels)[:, alignment.from_model]
            hard = table.filter(is_hard(opinion, possible, expert.shares))
            write(start | row for start, row in zip(own.values(hard), hard.select(_HARD_KEYS).to_pylist(), strict=True))
            count += len(hard)
    return {"n": count, "file": f"{output.folder}/{HARD}"}
