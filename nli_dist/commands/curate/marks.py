"""Marking each labelled row as a repeat, a conflict or a leak. The marks take a few bytes for each row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.cluster.on_request import Spreader
from nli_dist.data.corpus import label_indices
from nli_dist.data.repeats import Repeats, pair_hashes, pairs_found_in
from nli_dist.data.rows import Rows
from nli_dist.evaluation.audit import SAMPLE_ROWS
from nli_dist.io.cache import Cache
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.storage import Location
from nli_dist.labels import align
from nli_dist.models.expert_cache import fit_folds, out_of_fold_predictor

_SEED = 0


@dataclass(frozen=True)
class Marks:
    gold: np.ndarray
    repeats: Repeats
    leak: np.ndarray
    """This is true if the row's pair is in one of the other sets."""
    shortcut: np.ndarray
    """This is the probability of the row's label under a hypothesis-only expert that was not fitted on the row."""

    @property
    def flags(self) -> dict[str, np.ndarray]:
        """A mask of the rows that have each fault, by its name in `REASONS`."""
        return {"repeat": self.repeats.original >= 0, "conflict": self.repeats.conflict, "leak": self.leak}


def mark_rows(rows: Rows, labels: Sequence[str], others: Iterable[PairReader], spread: Spreader) -> Marks:
    folds = fit_folds("hypothesis", rows, labels, _SEED, Cache.at(), most=SAMPLE_ROWS)
    parts = spread.over(rows.shards, partial(_mark_shards, rows, labels, folds))
    hashes, gold, raw_labels, shortcut = map(np.concatenate, zip(*parts, strict=True))
    leak = np.zeros(len(rows), bool)
    for other in others:
        leak |= pairs_found_in(hashes, other)
    return Marks(gold, Repeats.of(hashes, raw_labels), leak, shortcut)


def _mark_shards(rows: Rows, labels: Sequence[str], folds: Location, indices: range) -> tuple[np.ndarray, ...]:
    table = pa.concat_tables(rows.shards.read(index, ["premise", "hypothesis", "label"]) for index in indices)
    gold = label_indices(table["label"], align(labels, rows.label_counts))
    log_probabilities = out_of_fold_predictor("hypothesis", folds, _SEED)(table)
    # `gold` may merge neutral and contradiction into non-entailment, but rows with these two labels are not repeats.
    raw_labels = pc.index_in(table["label"], pa.array(rows.label_counts)).to_numpy().astype(np.int8)
    return pair_hashes(table), gold.astype(np.int8), raw_labels, np.exp(log_probabilities[np.arange(len(table)), gold])
