"""The hold-out of run formats 1 and 2, which a run that began in one of them keeps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.rows import Rows, hash_texts, write_rows
from nli_dist.data.stages.mixture import Mixture
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.storage import Location
from nli_dist.labels import NOT_ENTAILMENT
from nli_dist.run.hold_out import MAX_DEFAULT_ROWS, HoldOut, check_size, validation_columns


@dataclass(frozen=True)
class PremiseHoldOut(HoldOut):
    """The old hold-out. It takes premises at random, whatever their labels, their set or their hypotheses."""

    wanted: int
    seed: int

    @staticmethod
    def of(mixture: Mixture, count: int | None, seed: int, cache: Cache) -> "PremiseHoldOut":
        """Hold out at most `count` rows. If some rows are three-way, no `non-entailment` row is taken."""
        sets = mixture.sets
        names = {name for rows in sets for name in rows.label_counts}
        left_out = {NOT_ENTAILMENT} if names & {"neutral", "contradiction"} else set()
        total = sum(n for rows in sets for name, n in rows.label_counts.items() if name not in left_out)
        wanted = count or max(1, min(MAX_DEFAULT_ROWS, total // 10))
        check_size(wanted, total)

        def candidates() -> Iterator[pa.Table]:
            columns = validation_columns(sets)
            for table in (table for rows in sets for table in rows.shards):
                yield table.select(columns).filter(~pc.field("label").isin(pa.array(left_out, pa.string())))

        def build(folder: Location) -> dict[str, Any]:
            premises = _choose_premises(candidates(), wanted, seed)
            held = (table.filter(np.isin(hash_texts(table["premise"], seed), premises)) for table in candidates())
            return {"source": "hold-out", **write_rows(folder, held), "names": sets[0].names}

        entry = cache.entry("rows", ([rows.key for rows in sets], wanted, seed), build)
        fingerprint = digest(*(rows.fingerprint for rows in sets), wanted, seed, True)
        return PremiseHoldOut(Rows.of(*entry, fingerprint), wanted, seed)

    def removed_from(self, rows: Rows, cache: Cache) -> Rows:
        """Return the rows that share no premise with the hold-out."""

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
    """Return the hashes of the premises to hold out. They are the lowest hashes whose rows still fit."""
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
