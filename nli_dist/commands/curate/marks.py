"""What is known of each labelled row of a set, in arrays of a few bytes a row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.cluster.on_request import Spreader
from nli_dist.data.corpus import label_indices
from nli_dist.data.repeats import Repeats, found_in, pair_hashes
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
    """Whether the pair is in one of the other sets."""
    shortcut: np.ndarray
    """The probability of the row's label under a hypothesis-only expert that was not fitted on it."""

    @property
    def flags(self) -> dict[str, np.ndarray]:
        """Which rows have each fault, by the reason that would drop them."""
        return {"repeat": self.repeats.original >= 0, "conflict": self.repeats.conflict, "leak": self.leak}


def mark_rows(rows: Rows, labels: Sequence[str], others: Iterable[PairReader], spread: Spreader) -> Marks:
    folds = fit_folds("hypothesis", rows, labels, _SEED, Cache.at(), most=SAMPLE_ROWS)
    parts = spread.over(rows.shards, partial(_mark_shards, rows, labels, folds))
    hashes, gold, written, shortcut = map(np.concatenate, zip(*parts, strict=True))
    leak = np.zeros(len(rows), bool)
    for other in others:
        leak |= found_in(hashes, other)
    return Marks(gold, Repeats.of(hashes, written), leak, shortcut)


def _mark_shards(rows: Rows, labels: Sequence[str], folds: Location, indices: range) -> tuple[np.ndarray, ...]:
    table = pa.concat_tables(rows.shards.read(index, ["premise", "hypothesis", "label"]) for index in indices)
    gold = label_indices(table["label"], align(labels, rows.label_counts))
    opinion = out_of_fold_predictor("hypothesis", folds, _SEED)(table)
    # Beside non-entailment rows, `gold` makes neutral and contradiction one, but neither is a repeat of the other.
    written = pc.index_in(table["label"], pa.array(rows.label_counts)).to_numpy().astype(np.int8)
    return pair_hashes(table), gold.astype(np.int8), written, np.exp(opinion[np.arange(len(table)), gold])
