"""`nli-dist predict`."""

import copy
import logging
from collections.abc import Generator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from nli_dist.data.reader import PairReader
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import score_rows
from nli_dist.runtime.cluster import connect
from nli_dist.workflows.models import Model, load_model
from nli_dist.workflows.sets import (
    GivenSet,
    ModelLabels,
    OneSet,
    Reading,
    documents_reading,
)

logger = logging.getLogger("nli_dist")


@documents_reading
def predict(
    model: Model,
    data: OneSet,
    *,
    rule: str | None = None,
    strength: float | None = None,
    model_labels: ModelLabels | None = None,
    cluster: bool = False,
    reading: Reading = None,
) -> Generator[dict[str, Any], None, None]:
    """Label each pair, in input order: `premise`, `hypothesis`, `label`, `probabilities`, and `id` if the data has one.

    `cluster` sends the model and the rows to every GPU of a Ray cluster, or to its CPUs if it has none.
    """
    given = GivenSet.of(data, reading)
    reader = PairReader(given.source, given.options, labelled=False)
    classifier = copy.copy(load_model(model, labels=model_labels))
    classifier.debias = classifier.debias_with(rule, strength)
    return _predictions(classifier, reader, cluster)


def _predictions(classifier: Classifier, reader: PairReader, cluster: bool) -> Generator[dict[str, Any], None, None]:
    tables, pool, truncated = iter(reader), None, 0
    first = next(tables)  # a wrong column shows before a cluster starts
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(connect(None))
            from nli_dist.runtime.pool import model_pool  # only once `connect` has set Ray's environment

            pool = stack.enter_context(model_pool(classifier))
        for scored in score_rows(classifier, chain([first], tables), pool=pool):
            truncated += scored.logits.truncated
            table = scored.table
            given = table.select(
                [name for name in ("id", "premise", "hypothesis") if name in table.column_names]
            ).to_pylist()
            verdicts = classifier.verdicts(scored.logits, scored.debias)
            yield from (row | verdict for row, verdict in zip(given, verdicts, strict=True))
    if truncated:
        logger.warning("%s pairs were longer than the model takes, and were truncated.", f"{truncated:,}")
    if reader.bad:
        logger.warning("%s bad rows were skipped.", f"{reader.bad:,}")
