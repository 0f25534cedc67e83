"""The overlap between sets, such as the validation rows that also occur among the training rows.

Texts are compared without regard to letter case, spacing or punctuation, and labels are not compared at all.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from nli_dist.data.repeats import loose_hashes
from nli_dist.data.rows import Rows
from nli_dist.io.cache import Cache

MAX_SEEN_SHARE = 0.1
"""A set cannot be used to judge a model if more than this share of its pairs were in the model's training data."""


def row_hashes(table: pa.Table) -> np.ndarray:
    """Return the hashes of each row's pair, its premise and its hypothesis, as `[3, rows]`."""
    premises, hypotheses = loose_hashes(table["premise"]), loose_hashes(table["hypothesis"])
    return np.stack([pd.util.hash_array(premises) ^ hypotheses, premises, hypotheses])


@dataclass(frozen=True)
class Overlap:
    """The number of rows in a set, and how many of them have a pair, a premise or a hypothesis that is in other sets."""

    rows: int
    pairs: int
    premises: int
    hypotheses: int

    @staticmethod
    def of(rows: Rows, others: Iterable[Rows]) -> "Overlap":
        """Measure the overlap. Memory grows with the size of `rows` only, because the other sets are streamed."""
        in_rows = np.concatenate([row_hashes(table) for table in rows.shards], axis=1)
        distinct = [np.unique(hashes) for hashes in in_rows]
        found = [np.zeros(len(hashes), bool) for hashes in distinct]
        for table in (table for other in others for table in other.shards):
            for known, seen, hashes in zip(distinct, found, row_hashes(table), strict=True):
                places = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
                seen[places[known[places] == hashes]] = True
        counts = (
            seen[np.searchsorted(known, hashes)].sum()
            for known, seen, hashes in zip(distinct, found, in_rows, strict=True)
        )
        return Overlap(len(rows), *map(int, counts))

    @staticmethod
    def cached(rows: Rows, others: tuple[Rows, ...], cache: Cache) -> "Overlap":
        key = "overlap", rows.key, [other.key for other in others]
        _, manifest = cache.entry("columns", key, lambda _: {"overlap": asdict(Overlap.of(rows, others))})
        return Overlap(**manifest["overlap"])

    @property
    def exceeds_limit(self) -> bool:
        return self.pairs > MAX_SEEN_SHARE * self.rows
