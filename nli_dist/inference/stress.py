"""A model's accuracy on changed copies of a set's rows."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import label_indices
from nli_dist.data.rows import SHARD_ROWS, Rows, sample
from nli_dist.data.stress import CHANGES
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.labels import Alignment


def stress_sample(rows: Rows, count: int) -> pa.Table:
    return sample(rows, count, seed=0, columns=["premise", "hypothesis", "label"])


def stress_hits(model: Classifier, debias: Debias, table: pa.Table, alignment: Alignment) -> Counter[str]:
    """Correct rows under each change."""
    hits: Counter[str] = Counter()
    for start in range(0, len(table), SHARD_ROWS):
        part = table.slice(start, SHARD_ROWS)
        gold, pairs = (
            label_indices(part["label"], alignment),
            (part["premise"].to_pylist(), part["hypothesis"].to_pylist()),
        )
        for name, change in CHANGES.items():
            premises, hypotheses = zip(*map(change, *pairs), strict=True)
            predicted = model.logits(premises, hypotheses, [debias.rule]).at(debias).argmax(1)
            hits[name] += int((np.array(alignment.from_model)[predicted] == gold).sum())
    return hits


def stress_scores(hits: Counter[str], rows: int) -> dict[str, Any]:
    return {name: {"n": rows, "accuracy": hits[name] / rows} for name in CHANGES}
