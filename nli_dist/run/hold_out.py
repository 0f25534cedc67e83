"""Take a validation set out of the training rows. It has whole groups of rows, in an epoch's mix of sets and labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.groups import GROUP_KEY, Groups, shuffled_keys
from nli_dist.data.rows import Rows, write_rows
from nli_dist.data.stages.mixture import Mixture
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import SLICE
from nli_dist.io.storage import Location
from nli_dist.labels import DROP

MAX_DEFAULT_ROWS = 10_000
_ENOUGH_ROWS = 1000
"""A small corpus gives more than a tenth of its rows to the hold-out, until the hold-out has this many."""
_MAX_SHARE = 1 / 5
"""No set gives more than this share of its rows, unless the user asks for a hold-out that needs it."""
_CANDIDATES_PER_ROW = 4

Stratum = tuple[int, str]
"""The position of a training set in `data.train`, and one of that set's labels."""


@dataclass(frozen=True)
class HoldOut:
    rows: Rows
    """The validation rows. Their column `GROUP_KEY` has the groups that they had among the training rows."""

    @staticmethod
    def of(mixture: Mixture, count: int | None, seed: int, cache: Cache) -> "HoldOut":
        """Hold out `count` rows, or a default number. No group is split, so there may be a few rows less."""
        sets, total = mixture.sets, sum(map(len, mixture.sets))
        wanted = count or default_size(sum(map(min, map(len, sets), mixture.sizes)))
        check_size(wanted, total)

        def build(folder: Location) -> dict[str, Any]:
            groups = mixture.groups
            chosen = _choose_groups(sets, groups, _quotas(mixture, wanted), seed)
            groups.store_in(folder)
            return {"source": "hold-out", **write_rows(folder, _rows_of(sets, groups, chosen)), "names": sets[0].names}

        entry = cache.entry("rows", ("hold-out", [rows.key for rows in sets], mixture.repeats, wanted, seed), build)
        return HoldOut(Rows.of(*entry, digest("hold-out", mixture.fingerprint, wanted, seed)))

    def removed_from(self, rows: Rows, cache: Cache) -> Rows:
        """Return the rows that are in none of the hold-out's groups. Unlabelled rows in them are counted as skipped."""

        def build(folder: Location) -> dict[str, Any]:
            groups = Groups.stored_in(self.rows.shards.folder)
            assert groups is not None
            held = np.concatenate([table[GROUP_KEY].to_numpy() for table in self.rows.shards])
            kept = (table.filter(~np.isin(groups.keys(table), held)) for table in rows.shards)
            return {"source": "without its hold-out", **write_rows(folder, kept)}

        entry = cache.entry("rows", (rows.key, "without", self.rows.key), build)
        rest = Rows.of(*entry, digest(rows.fingerprint, "without", self.rows.fingerprint))
        if not len(rest):
            raise InputError("The hold-out takes all of a training set's rows. Lower data.validation, or name a file.")
        left_out = rows.label_counts.get(DROP, 0) - rest.label_counts.get(DROP, 0)
        return replace(rest, unlabelled=rows.unlabelled + left_out, bad=rows.bad, names=rows.names)


def check_size(wanted: int, total: int) -> None:
    if wanted >= total:
        raise InputError(f"Cannot hold out {wanted:,} of {total:,} training rows. Lower data.validation.")


def validation_columns(sets: Sequence[Rows]) -> list[str]:
    """Return the columns that held-out rows keep: the usual ones, and the slice columns that all the sets have."""
    shared = set.intersection(*(set(rows.shards.read(0).column_names) for rows in sets))
    return ["premise", "hypothesis", "label", "id", *sorted(name for name in shared if name.startswith(SLICE))]


def default_size(rows: int) -> int:
    """Return a fifth of up to 5,000 rows, 1,000 of up to 10,000, and a tenth of more, but never more than 10,000."""
    return max(1, min(int(rows * _MAX_SHARE), _ENOUGH_ROWS), min(rows // 10, MAX_DEFAULT_ROWS))


def _quotas(mixture: Mixture, wanted: int) -> dict[Stratum, int]:
    """Return the number of rows that each stratum should give, so that the hold-out has the same mix as an epoch.

    A small set that is repeated many times may not have enough rows for its share. The other sets then give more.
    """
    sizes, in_epoch = np.array([len(rows) for rows in mixture.sets]), np.array(mixture.sizes, float)
    limits, shares = sizes * max(_MAX_SHARE, wanted / sizes.sum()), np.zeros(len(sizes))
    for _ in sizes:
        if (weights := in_epoch * (shares < limits)).any():
            shares = np.minimum(shares + (wanted - shares.sum()) * weights / weights.sum(), limits)
    exact = {
        (number, label): shares[number] * count / len(rows)
        for number, rows in enumerate(mixture.sets)
        for label, count in sorted(rows.label_counts.items())
    }
    rounded = np.diff(np.round(np.cumsum([0, *exact.values()]))).astype(int)  # They add up to `wanted`.
    return dict(zip(exact, rounded.tolist(), strict=True))


def _strata(sets: Sequence[Rows], groups: Groups) -> Iterator[tuple[Stratum, np.ndarray]]:
    """Yield the group keys of all the rows, for one shard and one stratum at a time."""
    for number, rows in enumerate(sets):
        for table in rows.shards:
            keys = groups.keys(table)
            for label in table["label"].unique().to_pylist():
                yield (number, label), keys[pc.equal(table["label"], label).to_numpy()]


def _candidates(
    sets: Sequence[Rows], groups: Groups, quotas: Mapping[Stratum, int], seed: int
) -> list[tuple[int, Counter[Stratum]]]:
    """Return a seeded sample of the groups in random order, each as its key and its number of rows in each stratum.

    The sample has a few groups for each row of a quota, so its memory depends on the hold-out's size and not on the sets'.
    """
    sampled: dict[Stratum, np.ndarray] = defaultdict(lambda: np.empty(0, np.uint64))
    for stratum, keys in _strata(sets, groups):
        known = np.union1d(sampled[stratum], keys)
        sampled[stratum] = known[np.argsort(shuffled_keys(known, seed))[: _CANDIDATES_PER_ROW * (quotas[stratum] + 1)]]
    candidates = np.unique(np.concatenate(list(sampled.values())))
    counts: dict[int, Counter[Stratum]] = {
        key: Counter() for key in candidates[np.argsort(shuffled_keys(candidates, seed))].tolist()
    }
    for stratum, keys in _strata(sets, groups):
        for key in keys[np.isin(keys, candidates)].tolist():
            counts[key][stratum] += 1
    return list(counts.items())


def _choose_groups(sets: Sequence[Rows], groups: Groups, quotas: Mapping[Stratum, int], seed: int) -> np.ndarray:
    """Return the keys of the groups to hold out. A group is taken if it fits and brings the hold-out nearer to its quotas."""
    candidates = _candidates(sets, groups, quotas, seed)
    if len(candidates) < 2:
        raise InputError(
            "All training rows are one group, with the same premise or the same value in data.columns.group, so none "
            "can be held out. Set data.validation=FILE."
        )
    missing, room = dict(quotas), sum(quotas.values())
    left = sum((Counter(rows.label_counts) for rows in sets), Counter[str]())

    def labels_of(group: Counter[Stratum]) -> Counter[str]:
        return Counter(label for _, label in group.elements())

    def takes_a_whole_label(group: Counter[Stratum]) -> bool:
        return any(count >= left[label] for label, count in labels_of(group).items())

    chosen = []
    for key, group in candidates:
        # This is how much the group lowers the chi-squared distance between the hold-out and its quotas.
        gain = sum(n * (2 * missing[stratum] - n) / max(quotas[stratum], 1) for stratum, n in group.items())
        if gain > 0 and group.total() <= room and not takes_a_whole_label(group):
            chosen.append(key)
            room -= group.total()
            left -= labels_of(group)
            missing |= {stratum: missing[stratum] - n for stratum, n in group.items()}
    if not chosen:  # Every group is larger than the hold-out.
        chosen = [min(candidates, key=lambda each: (takes_a_whole_label(each[1]), each[1].total()))[0]]
    return np.array(chosen, np.uint64)


def _rows_of(sets: Sequence[Rows], groups: Groups, chosen: np.ndarray) -> Iterator[pa.Table]:
    """Yield the rows of the chosen groups."""
    columns = [*validation_columns(sets), GROUP_KEY]
    for table in (groups.with_keys(table) for rows in sets for table in rows.shards):
        yield table.select(columns).filter(np.isin(table[GROUP_KEY].to_numpy(), chosen))
