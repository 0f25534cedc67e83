"""Groups of rows that belong together.

Rows about one document, or with one claim, tend to be right or wrong together. So a group must stay on one side of a
hold-out or a fold, and it counts as one observation in an interval or a significance test.

A row's group is its value in the column `data.columns.group`. Without one, rows that share a premise are a group. In a
set whose hypotheses repeat heavily, so are rows that share a hypothesis, and chains of rows that share either text.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nli_dist.data.repeats import loose_hashes
from nli_dist.data.rows import Rows
from nli_dist.io.readers.columns import GROUP
from nli_dist.io.storage import Location

GROUP_KEY = "nli_dist:group"
"""The column that stores each row's group key, for rows that were taken or derived from a larger set."""

HEAVY_REPEATS = 0.1
"""Hypotheses repeat heavily if this share of a set's rows have a hypothesis that also occurs with another premise."""
FIXED_QUESTION_RATIO = 20
"""A hypothesis that is in more than 1 in this many rows is treated as a fixed question, and does not form a group."""
_FEWEST_CHAINS = 50
"""A chain of shared texts that covers more than 1 in this many rows is split, by premise or by hypothesis."""
_ALWAYS_WHOLE = 10
"""A group of this many rows is never too large, however small the set is."""
_SAMPLE_ROWS = 100_000
_FILE = "groups.safetensors"
_NO_HASHES = np.empty(0, np.uint64)


class _Lookup(NamedTuple):
    """A table from the hash of a text to the key of its group."""

    hashes: np.ndarray = _NO_HASHES
    """The hashes of the texts, in sorted order."""
    keys: np.ndarray = _NO_HASHES

    @staticmethod
    def of(hashes: np.ndarray, keys: np.ndarray) -> "_Lookup":
        distinct, first = np.unique(hashes, return_index=True)
        return _Lookup(distinct, keys[first])

    def get(self, hashes: np.ndarray, default: np.ndarray) -> np.ndarray:
        """Return the key for each hash, or the matching element of `default` for a hash that is not in the table."""
        if not len(self.hashes):
            return default
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.keys[places], default)


@dataclass(frozen=True)
class Groups:
    """Assigns a group key to each row of some sets. `Groups()` uses only the group column, or else the premise.

    Example:
        groups = Groups.of([rows])
        for table in rows.shards:
            keys = groups.keys(table)
    """

    _by_premise: _Lookup = field(default_factory=_Lookup)
    _by_hypothesis: _Lookup = field(default_factory=_Lookup)

    @staticmethod
    def of(sets: Sequence[Rows]) -> "Groups":
        """Find the groups of these sets. Only sets whose hypotheses repeat heavily take memory in proportion to their
        size."""
        heavy = [_text_hashes(rows) for rows in sets if _repeats_hypotheses_heavily(rows)]
        if not heavy:
            return Groups()
        premises, hypotheses = np.concatenate(heavy, axis=1)
        set_sizes = np.concatenate([np.full(hashes.shape[1], hashes.shape[1]) for hashes in heavy])
        return _join(premises, hypotheses, set_sizes)

    @property
    def joins_hypotheses(self) -> bool:
        """Return whether some rows are in one group because they share a hypothesis."""
        return bool(len(self._by_hypothesis.hashes))

    def keys(self, table: pa.Table) -> np.ndarray:
        """Return a 64-bit key for each row. Rows of the same group have the same key."""
        if GROUP_KEY in table.column_names:
            return table[GROUP_KEY].to_numpy()
        premises = loose_hashes(table["premise"])
        keys = self._by_premise.get(premises, premises)
        if self.joins_hypotheses:
            keys = self._by_hypothesis.get(loose_hashes(table["hypothesis"]), keys)
        if GROUP in table.column_names:
            named = pd.util.hash_array(table[GROUP].fill_null("").to_numpy(), categorize=False)
            keys = np.where(table[GROUP].is_valid().to_numpy(), named, keys)
        return keys

    def with_keys(self, table: pa.Table) -> pa.Table:
        """Return the table with the column `GROUP_KEY` added, unless it already has it."""
        return table if GROUP_KEY in table.column_names else table.append_column(GROUP_KEY, pa.array(self.keys(table)))

    def store_in(self, folder: Location) -> None:
        """Save the groups in a cache entry's folder, so that tasks on other nodes can load them."""
        tables = {"premises": np.stack(self._by_premise), "hypotheses": np.stack(self._by_hypothesis)}
        (folder / _FILE).write(safetensors.numpy.save(tables))

    @staticmethod
    def stored_in(folder: Location) -> "Groups | None":
        """Load the groups that `store_in` saved, or return None if there are none."""
        if not (folder / _FILE).exists():
            return None
        stored = safetensors.numpy.load((folder / _FILE).read())
        return Groups(_Lookup(*stored["premises"]), _Lookup(*stored["hypotheses"]))


def grouping_columns(rows: Rows) -> list[str]:
    """Return the names of the set's columns that `Groups.keys` needs. They always include both texts."""
    return [name for name in rows.shards.read(0).column_names if name in ("premise", "hypothesis", GROUP, GROUP_KEY)]


def shuffled_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """Hash the keys again with a seed. Use the result to sort groups, or to split them, at random."""
    return pd.util.hash_array(keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def _text_hashes(rows: Rows, share: float = 1.0) -> np.ndarray:
    """Return the hashes of the premises and the hypotheses, as `[2, rows]`, leaving out rows that already have a group.

    With a `share` below 1, about that share of the hypotheses is sampled, each with all of its rows.
    """
    parts = [np.empty((2, 0), np.uint64)]
    for table in rows.shards:
        if GROUP_KEY in table.column_names:
            break
        if GROUP in table.column_names:
            table = table.filter(table[GROUP].is_null())
        hypotheses = loose_hashes(table["hypothesis"])
        wanted = hypotheses <= share * 2.0**64
        parts.append(np.stack([loose_hashes(table["premise"].filter(wanted)), hypotheses[wanted]]))
    return np.concatenate(parts, axis=1)


def _repeats_hypotheses_heavily(rows: Rows) -> bool:
    premises, hypotheses = _text_hashes(rows, _SAMPLE_ROWS / max(len(rows), 1))
    if not len(premises):
        return False
    _, first, number = np.unique(hypotheses, return_index=True, return_inverse=True)
    has_other_premise = np.bincount(number, premises != premises[first][number]) > 0
    return bool(has_other_premise[number].mean() >= HEAVY_REPEATS)


def _join(premises: np.ndarray, hypotheses: np.ndarray, set_sizes: np.ndarray) -> Groups:
    """Group the rows that are linked by shared texts. Each argument has one value for each row.

    If both texts repeat, one chain of links can cover most of a set. Such a chain is split by the text that repeats
    more.
    """
    _, first_of_premise, premise = np.unique(premises, return_index=True, return_inverse=True)
    _, first_of_claim, claim = np.unique(hypotheses, return_index=True, return_inverse=True)
    texts = len(first_of_premise) + len(first_of_claim)
    links = coo_array((np.ones(len(premise), bool), (premise, claim + len(first_of_premise))), shape=(texts, texts))
    chains, chain_of_text = connected_components(links, directed=False)
    chain = chain_of_text[premise]

    largest_set, chain_keys = np.zeros(chains, np.int64), np.full(chains, np.iinfo(np.uint64).max)
    np.maximum.at(largest_set, chain, set_sizes)
    np.minimum.at(chain_keys, chain, premises)
    set_size, chain_rows, claim_rows = largest_set[chain], np.bincount(chain)[chain], np.bincount(claim)[claim]
    whole = chain_rows <= np.maximum(set_size / _FEWEST_CHAINS, _ALWAYS_WHOLE)
    claims_repeat_more = (np.bincount(chain[first_of_claim]) < np.bincount(chain[first_of_premise]))[chain]
    by_claim = ~whole & claims_repeat_more & (claim_rows <= np.maximum(set_size / FIXED_QUESTION_RATIO, _ALWAYS_WHOLE))

    keys = np.where(whole, chain_keys[chain], np.where(by_claim, hypotheses, premises))
    renamed, joined = whole & (keys != premises), by_claim | (whole & (claim_rows > 1))
    return Groups(_Lookup.of(premises[renamed], keys[renamed]), _Lookup.of(hypotheses[joined], keys[joined]))
