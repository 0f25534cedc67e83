"""The function `nli_dist.predict`."""

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import chain
from typing import Any, Unpack

import pyarrow as pa

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.models import Model
from nli_dist.arguments.scoring import InferenceOptions, load_copy
from nli_dist.arguments.sets import InputSet, OneSet, Reading, takes_sets
from nli_dist.cluster.on_request import spreader
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.requests import AnswerOptions, failed, warn_of_truncation
from nli_dist.inference.results import prediction_records
from nli_dist.inference.scoring import score_rows
from nli_dist.io.readers.pair_reader import PROBLEM, PairReader
from nli_dist.models.devices import loading_on_cpu
from nli_dist.plurals import counted
from nli_dist.reports.results import Stream

logger = logging.getLogger("nli_dist")


@takes_sets
def predict(
    model: Model,
    data: OneSet,
    *,
    rule: str | None = None,
    strength: float | None = None,
    model_labels: ModelLabels | None = None,
    min_confidence: float | None = None,
    on_error: str = "raise",
    cluster: bool = False,
    keep: Sequence[str] = (),
    reading: Reading = None,
    **options: Unpack[InferenceOptions],
) -> Stream:
    """Label each pair of a set. The set is streamed, so it may be larger than memory.

    Args:
        model: A run's folder, an MLflow URI, a Hugging Face classifier, or a model from `load_model`.
        data: A set of pairs. It needs no labels.
        rule: A debiasing rule to use instead of the one saved with the model.
        strength: A debiasing strength to use instead of the one saved with the model.
        model_labels: The model's labels in the order of its logits, or a mapping that renames them.
        min_confidence: A label that is less likely than this is replaced by None.
        on_error: "raise" stops at a pair that cannot be scored. "report" yields it with the reason in `error`.
        cluster: Whether to score on every GPU of a Ray cluster, or on its CPUs if it has no GPU.
        keep: Columns to copy into each result.
        reading: How to read the set. See below.
        **options: `precision`, `long`, `max_length`, `window` and `window_label`, as in `load_model`.

    Returns:
        A generator whose `to_pandas()` reads all that is left.
        It yields a dict for each pair, in input order, with `id`, the kept columns, `premise`, `hypothesis`, `label`,
        `probabilities`, `truncated` and, unless `long` is "cut", `evidence`. A precision other than fp32 adds
        `precision`. A pair that the model cannot read always gets no label, and has the reason in `error`.

    Example:
        >>> for line in nli_dist.predict("runs/baseline", "claims.csv"):
        ...     print(line["id"], line["label"])
    """
    dataset, answering = InputSet.of(data, reading), AnswerOptions(min_confidence, on_error)
    with loading_on_cpu(cluster):
        classifier = load_copy(model, model_labels, options)
    classifier.debias = classifier.debias_with(rule, strength)
    keys = ["premise", "hypothesis", "label", "probabilities", "truncated", "error"]
    keys += ["evidence"] if classifier.windowing else []
    keys += ["precision"] if classifier.precision != "fp32" else []
    kept = KeptColumns.of(keep, keys)
    reader = PairReader(dataset.source, dataset.options, labelled=False, keep=kept.names, every_row=answering.reports)
    return Stream(_predictions(classifier, dataset, reader, kept, answering, cluster), prediction_records)


def _predictions(
    classifier: Classifier,
    dataset: InputSet,
    reader: PairReader,
    kept: KeptColumns,
    answering: AnswerOptions,
    cluster: bool,
) -> Generator[dict[str, Any], None, None]:
    tables, truncated, failures = iter(reader), 0, 0
    first = next(tables)  # This reports a wrong column before a cluster starts.
    classifier.warn_of_unknown(reader.source.spec, first["premise"].to_pylist(), first["hypothesis"].to_pylist())
    precision = {} if classifier.precision == "fp32" else {"precision": classifier.precision}
    waiting: deque[tuple[dict[str, Any], str | None]] = deque()

    def usable_pairs() -> Iterator[pa.Table]:
        """Yield the pairs that the model can score, and add every row to `waiting`, which keeps the input order."""
        for table in chain([first], tables):
            pairs = table.select(["premise", "hypothesis"])
            problems = table[PROBLEM].to_pylist() if answering.reports else [None] * len(table)
            premises, hypotheses = pairs.to_pydict().values()
            problems = classifier.with_unreadable(premises, hypotheses, problems)
            starts = (start | pair for start, pair in zip(kept.values(table), pairs.to_pylist(), strict=True))
            waiting.extend(zip(starts, problems, strict=True))
            yield pairs.filter([not problem for problem in problems])

    def failed_lines() -> Iterator[dict[str, Any]]:
        nonlocal failures
        while waiting and (problem := waiting[0][1]):
            failures += 1
            yield waiting.popleft()[0] | failed(problem, windowed=bool(classifier.windowing)) | precision

    with spreader(cluster) as spread, spread.pool(classifier) as pool:
        for scored in score_rows(classifier, usable_pairs(), pool=pool):
            truncated += scored.logits.truncated
            failures += len(scored.logits.problems)
            for verdict in classifier.verdicts(scored.table["premise"].to_pylist(), scored.logits):
                yield from failed_lines()
                yield waiting.popleft()[0] | answering.finished(verdict) | precision
    yield from failed_lines()
    dataset.check_unchanged()
    warn_of_truncation(truncated)
    if failures:
        logger.warning("%s could not be scored. See `error`.", counted(failures, "pair"))
    if reader.bad:
        logger.warning("%s skipped.", counted(reader.bad, "bad row was", "bad rows were"))
