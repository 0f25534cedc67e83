"""`nli-dist audit`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache
from nli_dist.data.corpus import label_indices
from nli_dist.data.rows import Rows, load_rows
from nli_dist.data.sources import Source, resolve
from nli_dist.errors import InputError
from nli_dist.evaluation.audit import Counted, audit_rows, count_shards
from nli_dist.labels import align, label_set
from nli_dist.models.experts import is_hard
from nli_dist.models.fitting import Predictor, fit_folds, out_of_fold_predictor, text_predictor
from nli_dist.reports.audit import audit_page, findings
from nli_dist.runtime.cluster import connect
from nli_dist.workflows.output import HARD, Output
from nli_dist.workflows.progress import OnProgress, Progress, ignore
from nli_dist.workflows.sets import Data, ModelLabels, Sets, expert_from, expert_source, named_sources


def audit(
    data: Data,
    *,
    against: Sets = (),
    out: str | os.PathLike[str] | None = None,
    hard: bool = False,
    expert_data: Data | None = None,
    expert_model: str | os.PathLike[str] | None = None,
    model_labels: ModelLabels = None,
    cluster: bool = False,
    reading: Mapping[str, Any] | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Find a corpus's shortcuts, and its leakage into the sets in `against`.

    `hard` writes its hard subset to `out`: by a trained `expert_model`, by the n-gram expert of `expert_data`, or
    else by its own n-gram expert, out of fold. `cluster` spreads the pass over the rows on Ray.
    """
    hard = hard or expert_data is not None or expert_model is not None
    if (hard and out is None) or (expert_data is not None and expert_model is not None):
        raise InputError("The hard subset needs a folder to go to, and one expert: a training set's or a model.")
    source, others, training = (
        resolve(os.fspath(data)),
        named_sources(against) if against else {},
        expert_source(expert_data),
    )
    output = Output.at(out, [*[HARD] * hard, "audit.json"], [source, *others.values(), *training], [expert_model])
    options, cache = ReadOptions.parse(reading or {}), Cache.at()
    on_progress(Progress("reading the data"))
    rows = load_rows(source, options, cache)
    labels = label_set(rows.label_counts)
    labels = align(labels, rows.label_counts).labels
    loaded = {name: load_rows(other, options, cache) for name, other in others.items()}
    expert = _expert(rows, labels, training, expert_model, model_labels, reading) if hard else None
    with connect(None) if cluster else nullcontext():
        parts = _count(rows, labels, cache, cluster)
        result = audit_rows(
            rows, labels, parts, loaded, lambda done: on_progress(Progress("auditing", done, len(rows)))
        )
    if expert is not None:
        result["hard"] = _write_hard(rows, *expert, output)
    result = {"findings": findings(result), **result}
    output.finish("audit.json", result, lambda: audit_page(source.spec, result))
    return result


def _count(rows: Rows, labels: tuple[str, ...], cache: Cache, cluster: bool) -> Iterator[Counted]:
    count, shards = partial(count_shards, rows, labels), len(rows.shards.sizes)
    if not cluster:
        return (count(range(index, index + 1)) for index in range(shards))
    from nli_dist.runtime.passes import map_shards  # Ray is imported only once `connect` has set its environment
    from nli_dist.runtime.placement import check_visible

    check_visible({"NLI_DIST_CACHE": cache.root}, {})
    return map_shards(count, shards)


def _expert(
    rows: Rows,
    labels: tuple[str, ...],
    training: list[Source],
    model: str | os.PathLike[str] | None,
    model_labels: ModelLabels,
    reading: Mapping[str, Any] | None,
) -> tuple[Predictor, tuple[str, ...]]:
    if model is not None:
        from nli_dist.workflows.models import load_model

        classifier = load_model(model, labels=model_labels)
        align(classifier.labels, rows.label_counts)
        return text_predictor(classifier), classifier.labels
    if training:
        return text_predictor(expert_from(training[0], labels, reading)), labels
    return out_of_fold_predictor("hypothesis", fit_folds("hypothesis", rows, labels, 0, Cache.at()), 0), labels


def _write_hard(rows: Rows, predict: Predictor, labels: tuple[str, ...], output: Output) -> dict[str, Any]:
    alignment, count = align(labels, rows.label_counts), 0
    with output.lines(HARD) as write:
        for table in rows.shards:
            hard = np.flatnonzero(
                is_hard(predict(table), label_indices(table["label"], alignment), alignment.from_model)
            )
            write(table.select(["premise", "hypothesis", "label"]).take(hard).to_pylist())
            count += len(hard)
    return {"n": count, "file": f"{output.folder}/hard.jsonl"}
