"""z-filtering (Wu et al., 2022): drop the rows that would tighten the tie between a surface feature and a label."""

from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nli_dist.data.rows import Rows
from nli_dist.models.experts import features
from nli_dist.text.artifacts import Artifacts

TOP_FEATURES = 20
LEAST_Z = 4.0
"""A tie weaker than this may be chance, among so many features."""
_LEAST_ROWS = 10
_WINDOW_SHARDS = 16
_BATCHES, _MOST_BATCH_ROWS = 100, 1024


def z_filter(rows: Rows, gold: np.ndarray, candidates: np.ndarray, most: int) -> np.ndarray:
    """Which of the `candidates` to drop: `most` or fewer, and evenly along a seeded order.

    A batch is judged by the rows kept before it. Where it has more rows to drop than its part of `most`, those with the
    strongest tie go.
    """
    random, starts = np.random.default_rng(0), np.cumsum((0, *rows.shards.sizes))
    dropped, total, seen, gone = np.zeros(len(gold), bool), int(candidates.sum()), 0, 0
    ties = _Ties(np.bincount(gold[candidates]) / max(total, 1))
    size, shards = int(np.clip(total // _BATCHES, 1, _MOST_BATCH_ROWS)), iter(random.permutation(len(starts) - 1))
    while window := list(islice(shards, _WINDOW_SHARDS)):
        table = pa.concat_tables(rows.shards.read(index, ["premise", "hypothesis"]) for index in window)
        places = np.concatenate([np.arange(starts[index], starts[index + 1]) for index in window])
        order = random.permutation(np.flatnonzero(candidates[places]))
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            found, labels = _features(table.take(batch)), gold[places[batch]]
            strength, seen = ties.strongest(found, labels), seen + len(batch)
            worst = np.argsort(-strength, kind="stable")[: min(np.count_nonzero(strength), most * seen // total - gone)]
            dropped[places[batch[worst]]], gone = True, gone + len(worst)
            kept = np.setdiff1d(np.arange(len(batch)), worst)
            ties.add(found[kept], labels[kept])
    return dropped


def _features(table: pa.Table) -> Any:
    """The hypothesis's words and pairs of words, and the artifacts."""
    texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
    flags = np.column_stack(list(Artifacts.of(*texts).flags().values()))
    return sparse.hstack([features("hypothesis", *texts), sparse.csr_matrix(flags)], "csr")


class _Ties:
    """How often each feature has come with each label, among the rows kept."""

    def __init__(self, prior: np.ndarray) -> None:
        self._prior = prior
        self._counts = np.zeros((len(prior), 0), np.int32)

    def add(self, found: Any, labels: np.ndarray) -> None:
        if not self._counts.size:
            self._counts = np.zeros((len(self._prior), found.shape[1]), np.int32)
        row, feature = found.nonzero()
        np.add.at(self._counts, (labels[row], feature), 1)

    def strongest(self, found: Any, labels: np.ndarray) -> np.ndarray:
        """For each row, the highest z-score of its features among the top ones of its label, or 0."""
        strength, totals = np.zeros(len(labels)), self._counts.sum(0)
        common = np.flatnonzero(totals >= _LEAST_ROWS)
        for label, prior in enumerate(self._prior):
            if 0 < prior < 1:
                z = (self._counts[label, common] / totals[common] - prior) / np.sqrt(
                    prior * (1 - prior) / totals[common]
                )
                strong = np.flatnonzero(z > LEAST_Z)
                top, own = strong[np.argsort(-z[strong], kind="stable")[:TOP_FEATURES]], labels == label
                strength[own] = (found[own][:, common[top]].toarray() * z[top]).max(1, initial=0)
        return strength
