"""z-filtering (Wu et al., 2022), which drops the rows that would strengthen the link between a surface feature and a
label."""

from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nli_dist.data.rows import Rows
from nli_dist.models.experts import features
from nli_dist.text.artifacts import Artifacts

TOP_FEATURES = 20
MIN_Z = 4.0
"""With so many features, a lower z-score than this may be chance."""
_MIN_FEATURE_ROWS = 10
_WINDOW_SHARDS = 16
_BATCHES, _MAX_BATCH_ROWS = 100, 1024


def z_filter(rows: Rows, gold: np.ndarray, candidates: np.ndarray, limit: int) -> np.ndarray:
    """Return a mask of the `candidates` to drop. At most `limit` are dropped, spread evenly over a seeded random order.

    Each batch is tested against the rows that were kept before it. If more of its rows fail than its share of `limit`
    allows, those with the highest z-scores are dropped.
    """
    random, starts = np.random.default_rng(0), np.cumsum((0, *rows.shards.sizes))
    dropped, total, seen, removed = np.zeros(len(gold), bool), int(candidates.sum()), 0, 0
    counts = _FeatureCounts(np.bincount(gold[candidates]) / max(total, 1))
    size, shards = int(np.clip(total // _BATCHES, 1, _MAX_BATCH_ROWS)), iter(random.permutation(len(starts) - 1))
    while window := list(islice(shards, _WINDOW_SHARDS)):
        table = pa.concat_tables(rows.shards.read(index, ["premise", "hypothesis"]) for index in window)
        positions = np.concatenate([np.arange(starts[index], starts[index + 1]) for index in window])
        order = random.permutation(np.flatnonzero(candidates[positions]))
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            matrix, labels = _features(table.take(batch)), gold[positions[batch]]
            strength, seen = counts.strongest(matrix, labels), seen + len(batch)
            worst = np.argsort(-strength, kind="stable")[
                : min(np.count_nonzero(strength), limit * seen // total - removed)
            ]
            dropped[positions[batch[worst]]], removed = True, removed + len(worst)
            kept = np.setdiff1d(np.arange(len(batch)), worst)
            counts.add(matrix[kept], labels[kept])
    return dropped


def _features(table: pa.Table) -> Any:
    """Return a sparse matrix of the words and word pairs in each hypothesis, and of each row's artifacts."""
    texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
    flags = np.column_stack(list(Artifacts.of(*texts).flags().values()))
    return sparse.hstack([features("hypothesis", *texts), sparse.csr_matrix(flags)], "csr")


class _FeatureCounts:
    """Counts how often each feature occurs with each label, in the rows that have been kept."""

    def __init__(self, prior: np.ndarray) -> None:
        self._prior = prior
        self._counts = np.zeros((len(prior), 0), np.int32)

    def add(self, matrix: Any, labels: np.ndarray) -> None:
        if not self._counts.size:
            self._counts = np.zeros((len(self._prior), matrix.shape[1]), np.int32)
        row, feature = matrix.nonzero()
        np.add.at(self._counts, (labels[row], feature), 1)

    def strongest(self, matrix: Any, labels: np.ndarray) -> np.ndarray:
        """Return each row's highest z-score among the top features of its label, or 0 if it has none of them."""
        strength, totals = np.zeros(len(labels)), self._counts.sum(0)
        common = np.flatnonzero(totals >= _MIN_FEATURE_ROWS)
        for label, prior in enumerate(self._prior):
            if 0 < prior < 1:
                standard_error = np.sqrt(prior * (1 - prior) / totals[common])
                z = (self._counts[label, common] / totals[common] - prior) / standard_error
                strong = np.flatnonzero(z > MIN_Z)
                top, has_label = strong[np.argsort(-z[strong], kind="stable")[:TOP_FEATURES]], labels == label
                strength[has_label] = (matrix[has_label][:, common[top]].toarray() * z[top]).max(1, initial=0)
        return strength
