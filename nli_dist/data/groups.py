"""Which rows belong together.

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
"""A column with each row's group as `Groups.keys` gave it, for rows that were taken or derived from a larger set."""

HEAVY_REPEATS = 0.1
"""Hypotheses repeat heavily if this share of a set's rows have one that also stands under another premise."""
FEWEST_CLAIMS = 20
"""A hypothesis that is in more than one row of this many is a fixed question, and not a sample. It joins no rows."""
_FEWEST_CHAINS = 50
"""A chain of shared texts that takes more than one row of this many is split by one of the two texts."""
_ALWAYS_WHOLE = 10
"""A group of this many rows is never too large, however small the set is."""
_SAMPLE_ROWS = 100_000
_FILE = "groups.safetensors"
_NO_HASHES = np.empty(0, np.uint64)


class _Lookup(NamedTuple):
    """A table from the hash of a text to the key of its group."""

    hashes: np.ndarray = _NO_HASHES
    """These are sorted."""
    keys: np.ndarray = _NO_HASHES

    @staticmethod
    def of(hashes: np.ndarray, keys: np.ndarray) -> "_Lookup":
        distinct, first = np.unique(hashes, return_index=True)
        return _Lookup(distinct, keys[first])

    def get(self, hashes: np.ndarray, default: np.ndarray) -> np.ndarray:
        if not len(self.hashes):
            return default
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.keys[places], default)


@dataclass(frozen=True)
class Groups:
    """Gives any row of some sets the key of its group. `Groups()` groups by the named column or the premise alone.

    Example:
        groups = Groups.of([rows])
        for table in rows.shards:
            keys = groups.keys(table)
    """

    _by_premise: _Lookup = field(default_factory=_Lookup)
    _by_hypothesis: _Lookup = field(default_factory=_Lookup)

    @staticmethod
    def of(sets: Sequence[Rows]) -> "Groups":
        """Find the groups of these sets. Memory grows only with the sets whose hypotheses repeat heavily."""
        heavy = [_text_hashes(rows) for rows in sets if _repeats_hypotheses_heavily(rows)]
        if not heavy:
            return Groups()
        premises, hypotheses = np.concatenate(heavy, axis=1)
        set_sizes = np.concatenate([np.full(own.shape[1], own.shape[1]) for own in heavy])
        return _join(premises, hypotheses, set_sizes)

    @property
    def joins_hypotheses(self) -> bool:
        """Whether some rows are in one group because they share a hypothesis."""
        return bool(len(self._by_hypothesis.hashes))

    def keys(self, table: pa.Table) -> np.ndarray:
        """A 64-bit key for each row, which is equal for the rows of one group."""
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
        """The table with the column `GROUP_KEY`."""
        return table if GROUP_KEY in table.column_names else table.append_column(GROUP_KEY, pa.array(self.keys(table)))

    def store_in(self, folder: Location) -> None:
        """Keep the groups in a cache entry, for the tasks that use what was made with them."""
        tables = {"premises": np.stack(self._by_premise), "hypotheses": np.stack(self._by_hypothesis)}
        (folder / _FILE).write(safetensors.numpy.save(tables))

    @staticmethod
    def stored_in(folder: Location) -> "Groups | None":
        if not (folder / _FILE).exists():
            return None
        stored = safetensors.numpy.load((folder / _FILE).read())
        return Groups(_Lookup(*stored["premises"]), _Lookup(*stored["hypotheses"]))


def grouping_columns(rows: Rows) -> list[str]:
    """The set's columns that `Groups.keys` reads, which include both texts."""
    return [name for name in rows.shards.read(0).column_names if name in ("premise", "hypothesis", GROUP, GROUP_KEY)]


def shuffled_keys(keys: np.ndarray, seed: int) -> np.ndarray:
    """The keys hashed again with a seed. Sorting or dividing by the result orders or splits groups at random."""
    return pd.util.hash_array(keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def _text_hashes(rows: Rows, share: float = 1.0) -> np.ndarray:
    """`[2, rows]`: the premise's and the hypothesis's hash, for all rows of about this share of the hypotheses.

    Rows whose group is already given are left out.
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
    """Group rows that are linked by shared texts. Each argument has a value for each row.

    Where both texts repeat, such a chain can take in most of a set. It is then split by the text that repeats more.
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
    by_claim = ~whole & claims_repeat_more & (claim_rows <= np.maximum(set_size / FEWEST_CLAIMS, _ALWAYS_WHOLE))

    keys = np.where(whole, chain_keys[chain], np.where(by_claim, hypotheses, premises))
    renamed, joined = whole & (keys != premises), by_claim | (whole & (claim_rows > 1))
    return Groups(_Lookup.of(premises[renamed], keys[renamed]), _Lookup.of(hypotheses[joined], keys[joined]))
