"""The stage that computes each row's weight in the classification loss: its weight in the data times its class's weight."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import ROW_WEIGHT, possible_labels
from nli_dist.data.rows import Rows
from nli_dist.data.stages.workspace import Workspace
from nli_dist.errors import InputError, suggestion
from nli_dist.io.cache import Shards
from nli_dist.labels import LETTERS, NOT_ENTAILMENT, canonical


def row_weights(workspace: Workspace, rows: Rows) -> Shards:
    by_label = class_weights(workspace.config.train.class_weights, workspace.labels, rows.label_counts)
    return workspace.add_columns(rows, ("weights", by_label), lambda: partial(_weigh, by_label))


def class_weights(
    wanted: str | Mapping[str, float] | None, labels: Sequence[str], counts: Mapping[str, int]
) -> dict[str, float]:
    """Return the weight of each label in `counts`. `wanted` is the setting `train.class_weights`.

    `balanced` gives every label the same total weight. In three-way training, a `non-entailment` row counts as half
    neutral and half contradiction. Its weight is the mean of those two, unless the setting names it.
    """
    shares = possible_labels(pa.chunked_array([list(counts)]), labels).astype(float)
    shares /= shares.sum(1, keepdims=True)
    given: dict[str, float] = {}
    if wanted == "balanced":
        rows = np.array(list(counts.values())) @ shares
        each = np.divide(rows.sum() / np.count_nonzero(rows), rows, out=np.zeros_like(rows), where=rows > 0)
    else:
        assert not isinstance(wanted, str)
        given = {_known(name, labels, counts): weight for name, weight in (wanted or {}).items()}
        each = np.array([given.get(label, 1.0) for label in labels])
    found = {name: given.get(name, float(weight)) for name, weight in zip(counts, shares @ each, strict=True)}
    if not any(found.values()):
        raise InputError("train.class_weights gives every training row a weight of 0.")
    return found


def _known(name: str, labels: Sequence[str], counts: Mapping[str, int]) -> str:
    known, label = {*labels, *({NOT_ENTAILMENT} & set(counts))}, canonical(name)
    label = label if label in known else LETTERS.get(label, label)
    if label not in known:
        raise InputError(f"train.class_weights: {name!r} is not one of the run's labels. {suggestion(label, known)}")
    return label


def _weigh(by_label: Mapping[str, float], table: pa.Table) -> dict[str, Any]:
    weights = np.array([by_label[label] for label in table["label"].to_pylist()], np.float32)
    return {ROW_WEIGHT: weights * table["weight"].to_numpy() if "weight" in table.column_names else weights}
