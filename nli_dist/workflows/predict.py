"""`nli-dist predict`."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from nli_dist.config.reading import ReadOptions
from nli_dist.data.reader import PairReader
from nli_dist.data.rows import SHARD_ROWS
from nli_dist.data.sources import resolve
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.workflows.models import Model, load_model

logger = logging.getLogger("nli_dist")


def predict(
    model: Model,
    data: str | os.PathLike[str],
    *,
    rule: str | None = None,
    strength: float | None = None,
    model_labels: Sequence[str] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Label each pair, in input order: `premise`, `hypothesis`, `label`, `probabilities`, and `id` if the data has one."""
    reader = PairReader(resolve(os.fspath(data)), ReadOptions.parse(reading or {}), labelled=False)
    classifier = load_model(model, labels=model_labels)
    return _predictions(classifier, classifier.debias_with(rule, strength), reader)


def _predictions(classifier: Classifier, debias: Debias, reader: PairReader) -> Iterator[dict[str, Any]]:
    truncated = 0
    for table in reader:
        for start in range(0, len(table), SHARD_ROWS):
            answers, cut = label_table(classifier, debias, table.slice(start, SHARD_ROWS))
            truncated += cut
            yield from answers
    if truncated:
        logger.warning("%s pairs were longer than the model takes, and were truncated.", f"{truncated:,}")
    if reader.bad:
        logger.warning("%s bad rows were skipped.", f"{reader.bad:,}")


def label_table(classifier: Classifier, debias: Debias, table: pa.Table) -> tuple[list[dict[str, Any]], int]:
    """The table's output lines, and how many of its pairs were truncated."""
    texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
    given = table.select([name for name in ("id", "premise", "hypothesis") if name in table.column_names]).to_pylist()
    answers = classifier.predict(*texts, rule=debias.rule, strength=debias.strength)
    return [row | answer for row, answer in zip(given, answers, strict=True)], classifier.truncated(*texts)
