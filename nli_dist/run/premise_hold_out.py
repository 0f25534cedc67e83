"""The hold-out of runs of formats 1 and 2, which need the same rows to resume. New runs use `hold_out.py`.

It takes premises at random, whatever their labels, their set or their hypotheses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.rows import Rows, hash_texts, write_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import SLICE
from nli_dist.io.storage import Location
from nli_dist.labels import NOT_ENTAILMENT

_MOST_BY_DEFAULT = 10_000


@dataclass(frozen=True)
class PremiseHoldOut:
    rows: Rows
    wanted: int
    seed: int

    @staticmethod
    def of(sets: Sequence[Rows], count: int | None, seed: int, cache: Cache) -> "PremiseHoldOut":
        """At most `count` rows from all the sets. Where some rows are three-way, `non-entailment` ones are not taken."""
        names = {name for rows in sets for name in rows.label_counts}
        left_out = {NOT_ENTAILMENT} if names & {"neutral", "contradiction"} else set()
        total = sum(n for rows in sets for name, n in rows.label_counts.items() if name not in left_out)
        wanted = count or max(1, min(_MOST_BY_DEFAULT, total // 10))
        if wanted >= total:
            raise InputError(f"Cannot hold out {wanted:,} of {total:,} training rows. Lower data.validation.")

        def candidates() -> Iterator[pa.Table]:
            shared = set.intersection(*(set(rows.shards.read(0).column_names) for rows in sets))
            columns = ["premise", "hypothesis", "label", "id", *sorted(c for c in shared if c.startswith(SLICE))]
            for table in (table for rows in sets for table in rows.shards):
                yield table.select(columns).filter(~pc.field("label").isin(pa.array(left_out, pa.string())))

        def build(folder: Location) -> dict[str, Any]:
            premises = _choose_premises(candidates(), wanted, seed)
            held = (table.filter(np.isin(hash_texts(table["premise"], seed), premises)) for table in candidates())
            return {"source": "hold-out", **write_rows(folder, held), "names": sets[0].names}

        entry = cache.entry("rows", ([rows.key for rows in sets], wanted, seed), build)
        return PremiseHoldOut(
            Rows.of(*entry, digest(*(rows.fingerprint for rows in sets), wanted, seed, True)), wanted, seed
        )

    def removed_from(self, rows: Rows, cache: Cache) -> Rows:
        """The rows that share no premise with the hold-out."""

        def build(folder: Location) -> dict[str, Any]:
            held = np.concatenate([hash_texts(table["premise"]) for table in self.rows.shards])
            kept = (table.filter(~np.isin(hash_texts(table["premise"]), held)) for table in rows.shards)
            return {"source": "without its hold-out", **write_rows(folder, kept)}

        entry = cache.entry("rows", (rows.key, "without", self.rows.key), build)
        rest = Rows.of(*entry, digest(rows.fingerprint, self.wanted, self.seed, False))
        if not len(rest):
            raise InputError("The hold-out takes all of a training set's rows. Lower data.validation, or name a file.")
        return replace(rest, unlabelled=rows.unlabelled, bad=rows.bad, names=rows.names)


def _choose_premises(tables: Iterator[pa.Table], wanted: int, seed: int) -> np.ndarray:
    """The hashes of the premises to hold out: the lowest whose rows still fit."""
    counts = pd.Series([], index=np.array([], np.uint64), dtype=np.int64)
    for table in tables:
        hashes = hash_texts(table["premise"], seed)
        if len(counts) > wanted:
            hashes = hashes[hashes <= counts.index[-1]]
        counts = counts.add(pd.Series(hashes).value_counts(), fill_value=0).sort_index().iloc[: wanted + 1]
    if len(counts) < 2:
        raise InputError("Every training row has the same premise, so none can be held out. Set data.validation=FILE.")
    chosen, room = [], wanted
    for premise, size in counts.items():
        if size <= room:
            chosen.append(premise)
            room -= size
    return np.array(chosen or [counts.idxmin()], dtype=np.uint64)
