"""`nli-dist predict`."""

import copy
import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

from nli_dist.arguments.kept_columns import OwnColumns
from nli_dist.arguments.models import Model, load_model
from nli_dist.arguments.sets import (
    GivenSet,
    OneSet,
    Reading,
    documents_reading,
)
from nli_dist.data.reader import PairReader
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows
from nli_dist.runtime.cluster import connect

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
    cluster: bool = False,
    keep: Sequence[str] = (),
    reading: Reading = None,
) -> Generator[dict[str, Any], None, None]:
    """Label each pair, in input order: `id`, the columns in `keep`, `premise`, `hypothesis`, `label` and `probabilities`.

    `cluster` sends the model and the rows to every GPU of a Ray cluster, or to its CPUs if it has none.
    `precision` is as in `load_model`. At any but fp32, each line also has `precision`.
    """
    given = GivenSet.of(data, reading)
    lowered = (precision or getattr(model, "precision", "fp32")) != "fp32"
    own = OwnColumns.of(keep, ["premise", "hypothesis", "label", "probabilities", *["precision"] * lowered])
    reader = PairReader(given.source, given.options, labelled=False, keep=own.names)
    classifier = copy.copy(load_model(model, labels=model_labels, precision=precision))
    classifier.debias = classifier.debias_with(rule, strength)
    return _predictions(classifier, reader, own, cluster)


def _predictions(
    classifier: Classifier, reader: PairReader, own: OwnColumns, cluster: bool
) -> Generator[dict[str, Any], None, None]:
    tables, pool, truncated = iter(reader), None, 0
    first = next(tables)  # a wrong column shows before a cluster starts
    classifier.warn_of_unknown(reader.source.spec, first["premise"].to_pylist(), first["hypothesis"].to_pylist())
    end = {} if classifier.precision == "fp32" else {"precision": classifier.precision}
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(connect(None))
            from nli_dist.runtime.pool import model_pool  # only once `connect` has set Ray's environment

            pool = stack.enter_context(model_pool(classifier))
        for scored in score_rows(classifier, chain([first], tables), pool=pool):
            truncated += scored.logits.truncated
            pairs = scored.table.select(["premise", "hypothesis"]).to_pylist()
            parts = own.values(scored.table), pairs, classifier.verdicts(scored.logits, scored.debias)
            yield from (start | pair | verdict | end for start, pair, verdict in zip(*parts, strict=True))
    if truncated:
        logger.warning("%s pairs were longer than the model takes, and were truncated.", f"{truncated:,}")
    if reader.bad:
        logger.warning("%s bad rows were skipped.", f"{reader.bad:,}")
