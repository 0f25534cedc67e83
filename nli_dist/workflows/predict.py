"""`nli-dist predict`."""

import logging
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.reading import ReadOptions
from nli_dist.data.reader import PairReader
from nli_dist.data.rows import SHARD_ROWS
from nli_dist.data.sources import resolve
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.runtime.cluster import connect
from nli_dist.workflows.models import Model, load_model

logger = logging.getLogger("nli_dist")


def predict(
    model: Model,
    data: str | os.PathLike[str],
    *,
    rule: str | None = None,
    strength: float | None = None,
    model_labels: Sequence[str] | None = None,
    cluster: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Generator[dict[str, Any], None, None]:
    """Label each pair, in input order: `premise`, `hypothesis`, `label`, `probabilities`, and `id` if the data has one.

    `cluster` sends the model and the rows to every GPU of a Ray cluster, or to its CPUs if it has none.
    """
    reader = PairReader(resolve(os.fspath(data)), ReadOptions.parse(reading or {}), labelled=False)
    classifier = load_model(model, labels=model_labels)
    return _predictions(classifier, classifier.debias_with(rule, strength), reader, cluster)


def _predictions(
    classifier: Classifier, debias: Debias, reader: PairReader, cluster: bool
) -> Generator[dict[str, Any], None, None]:
    label, truncated = partial(_label_table, debias), 0
    read = (
        table.take(np.arange(at, min(at + SHARD_ROWS, len(table))))
        for table in reader
        for at in range(0, len(table), SHARD_ROWS)
    )
    tables = chain([next(read)], read)  # a wrong column shows before a cluster starts
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(connect(None))
            from nli_dist.runtime.pool import model_pool  # only once `connect` has set Ray's environment

            labelled = stack.enter_context(model_pool(classifier))(label, tables)
        else:
            labelled = map(partial(label, classifier), tables)
        for lines, cut in labelled:
            truncated += cut
            yield from lines
    if truncated:
        logger.warning("%s pairs were longer than the model takes, and were truncated.", f"{truncated:,}")
    if reader.bad:
        logger.warning("%s bad rows were skipped.", f"{reader.bad:,}")


def _label_table(debias: Debias, classifier: Classifier, table: pa.Table) -> tuple[list[dict[str, Any]], int]:
    """The table's output lines, and how many of its pairs were truncated."""
    texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
    given = table.select([name for name in ("id", "premise", "hypothesis") if name in table.column_names]).to_pylist()
    logits = classifier.logits(*texts, [debias.rule])
    verdicts = classifier.verdicts(logits, debias)
    return [row | verdict for row, verdict in zip(given, verdicts, strict=True)], logits.truncated
