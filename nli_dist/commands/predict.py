"""`nli-dist predict`."""

import copy
import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from nli_dist.arguments.kept_columns import OwnColumns
from nli_dist.arguments.models import Model, load_model
from nli_dist.arguments.sets import (
    GivenSet,
    OneSet,
    Reading,
    documents_reading,
)
from nli_dist.cluster.on_request import spreader
from nli_dist.inference.classifier import Classifier, warn_of_truncation
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.requests import Answering, failed
from nli_dist.inference.scoring import score_rows
from nli_dist.io.readers.pair_reader import PROBLEM, PairReader
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")


@documents_reading
def predict(
    model: Model,
    data: OneSet,
    *,
    rule: str | None = None,
    strength: float | None = None,
    model_labels: ModelLabels | None = None,
    precision: str | None = None,
    long: str | None = None,
    max_length: int | None = None,
    window: int | None = None,
    window_label: str | None = None,
    min_confidence: float | None = None,
    on_error: str = "raise",
    cluster: bool = False,
    keep: Sequence[str] = (),
    reading: Reading = None,
) -> Generator[dict[str, Any], None, None]:
    """Label each pair, in input order: `id`, the columns in `keep`, `premise`, `hypothesis`, and the model's answer.

    The answer, and the settings from `long` to `on_error`, are as in `load_model(...).predict`.
    So a pair that the model cannot read gets no label, and has the reason in `error`.
    `cluster` sends the model and the rows to every GPU of a Ray cluster, or to its CPUs if it has none.
    `precision` is as in `load_model`. At any but fp32, each line also has `precision`.
    """
    given, answering = GivenSet.of(data, reading), Answering(min_confidence, on_error)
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
    classifier.debias = classifier.debias_with(rule, strength)
    keys = ["premise", "hypothesis", "label", "probabilities", "truncated", *["evidence"] * bool(classifier.windowing)]
    own = OwnColumns.of(keep, [*keys, "error", *["precision"] * (classifier.precision != "fp32")])
    reader = PairReader(given.source, given.options, labelled=False, keep=own.names, every_row=answering.reports)
    return _predictions(classifier, given, reader, own, answering, cluster)


def _predictions(
    classifier: Classifier, given: GivenSet, reader: PairReader, own: OwnColumns, answering: Answering, cluster: bool
) -> Generator[dict[str, Any], None, None]:
    tables, truncated, failures = iter(reader), 0, 0
    first = next(tables)  # a wrong column shows before a cluster starts
    classifier.warn_of_unknown(reader.source.spec, first["premise"].to_pylist(), first["hypothesis"].to_pylist())
    end = {} if classifier.precision == "fp32" else {"precision": classifier.precision}
    waiting: deque[tuple[dict[str, Any], str | None]] = deque()

    def usable() -> Iterator[pa.Table]:
        """Every row joins `waiting`, and those with no problem go on to the model."""
        for table in chain([first], tables):
            pairs = table.select(["premise", "hypothesis"])
            problems: list[str | None] = [None] * len(table)
            premises, hypotheses = pairs.to_pydict().values()
            if answering.reports:
                problems = classifier.with_window_problems(premises, hypotheses, table[PROBLEM].to_pylist())
            problems = classifier.with_unreadable(premises, hypotheses, problems)
            starts = (start | pair for start, pair in zip(own.values(table), pairs.to_pylist(), strict=True))
            waiting.extend(zip(starts, problems, strict=True))
            yield pairs.filter([not problem for problem in problems])

    def unusable() -> Iterator[dict[str, Any]]:
        nonlocal failures
        while waiting and (problem := waiting[0][1]):
            failures += 1
            yield waiting.popleft()[0] | failed(problem, windowed=bool(classifier.windowing)) | end

    with spreader(cluster) as spread, spread.pool(classifier) as pool:
        for scored in score_rows(classifier, usable(), pool=pool):
            truncated += scored.logits.truncated
            for verdict in classifier.verdicts(scored.logits, scored.debias):
                yield from unusable()
                yield waiting.popleft()[0] | answering.finished(verdict) | end
    yield from unusable()
    given.check_unchanged()
    warn_of_truncation(truncated)
    if failures:
        logger.warning("%s could not be scored. See `error`.", counted(failures, "pair"))
    if reader.bad:
        logger.warning("%s skipped.", counted(reader.bad, "bad row was", "bad rows were"))
