"""Rows that stand more than once, in one set or in two. Texts are compared by a 64-bit hash."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import regex

from nli_dist.data.rows import hash_texts
from nli_dist.text.words import normalise

_IGNORED = regex.compile(r"[\p{P}\p{Z}\p{Cc}\p{Cf}`]+")
_IGNORED_IN_ASCII = bytes(code for code in range(128) if _IGNORED.match(chr(code)))


def text_hashes(texts: pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """Equal for texts that differ only in letter case, Unicode form, or spaces at their ends."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return hash_texts(texts, seed)
    return hash_texts(pa.array(map(normalise, texts.to_pylist()), texts.type), seed)


def loose_hashes(texts: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Equal for texts that differ only in letter case, Unicode form, spacing or punctuation, as copies of a text do.

    A model stores these for its training rows, so a change needs a new format.
    """
    bare = np.empty(len(texts), object)
    bare[:] = [_bare(text) for text in texts.to_pylist()]
    return pd.util.hash_array(bare, categorize=False)


def _bare(text: str) -> bytes:
    if text.isascii():
        bare = text.lower().encode().translate(None, _IGNORED_IN_ASCII)
    else:
        bare = _IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold()).encode()
    return bare or text.encode()


def pair_hashes(table: pa.Table) -> np.ndarray:
    return text_hashes(table["premise"], 1) ^ text_hashes(table["hypothesis"], 2)


def row_keys(table: pa.Table) -> np.ndarray:
    """Of the pair and its label. A run's dynamics are stored under these, so a change needs a new format."""
    return pair_hashes(table) ^ hash_texts(table["label"], 4)


def found_in(hashes: np.ndarray, tables: Iterable[pa.Table]) -> np.ndarray:
    """Which of the pairs with these hashes are in the tables too."""
    others = np.sort(np.concatenate([pair_hashes(table) for table in tables]))
    return others[np.minimum(np.searchsorted(others, hashes), len(others) - 1)] == hashes


@dataclass(frozen=True)
class Repeats:
    """A value for each row of a set."""

    original: np.ndarray
    """The first row with the same pair and label, or -1 where that is the row itself."""
    conflict: np.ndarray
    """Whether some row has the same pair with another label."""
    pair: np.ndarray
    """A number that rows with the same pair share, or -1 for a pair that stands once."""

    @staticmethod
    def of(hashes: np.ndarray, gold: np.ndarray) -> "Repeats":
        ordered = np.sort(hashes)
        again = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        (original, pair), conflict = np.full((2, len(hashes)), -1, np.int32), np.zeros(len(hashes), bool)
        if len(again):
            rows = np.flatnonzero(again[np.minimum(np.searchsorted(again, hashes), len(again) - 1)] == hashes)
            rows = rows[np.lexsort((gold[rows], hashes[rows]))]  # a stable sort, so the first row leads its group
            new_pair = np.append(True, np.diff(hashes[rows]) != 0)
            leads = new_pair | np.append(True, np.diff(gold[rows]) != 0)
            original[rows] = np.where(leads, -1, rows[leads][np.cumsum(leads) - 1])
            pair[rows] = np.cumsum(new_pair) - 1
            conflict[rows] = np.bincount(pair[rows], leads)[pair[rows]] > 1
        return Repeats(original, conflict, pair)
