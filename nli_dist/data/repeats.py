"""Finding duplicate rows, within one set or between two. Texts are compared by a 64-bit hash."""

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
    """Hash each text, ignoring letter case, Unicode form, and spaces at its ends."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return hash_texts(texts, seed)
    return hash_texts(pa.array(map(normalise, texts.to_pylist()), texts.type), seed)


def loose_hashes(texts: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Hash each text, ignoring letter case, Unicode form, spacing and punctuation, in which copies often differ.

    A saved model stores these hashes for its training rows, so changing them needs a new format version.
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
    """Hash each row's pair and label. Training dynamics are stored under these keys, so a change needs a new format."""
    return pair_hashes(table) ^ hash_texts(table["label"], 4)


def pairs_found_in(hashes: np.ndarray, tables: Iterable[pa.Table]) -> np.ndarray:
    """Return which of these pair hashes also occur in the tables."""
    return is_in_sorted(hashes, np.sort(np.concatenate([pair_hashes(table) for table in tables])))


def is_in_sorted(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return which values are in `known`, which is sorted and not empty. Unlike `np.isin`, this does not copy `known`."""
    return known[np.minimum(np.searchsorted(known, values), len(known) - 1)] == values


@dataclass(frozen=True)
class Repeats:
    """The duplicates within a set. Each field has one value for each row."""

    original: np.ndarray
    """The first row that has the same pair and label, or -1 if this row is the first."""
    conflict: np.ndarray
    """Whether another row has the same pair with a different label."""
    pair: np.ndarray
    """A number that is shared by the rows with the same pair, or -1 if the pair occurs only once."""

    @staticmethod
    def of(hashes: np.ndarray, gold: np.ndarray) -> "Repeats":
        """Find the duplicates from each row's pair hash and label number."""
        ordered = np.sort(hashes)
        again = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        (original, pair), conflict = np.full((2, len(hashes)), -1, np.int32), np.zeros(len(hashes), bool)
        if len(again):
            rows = np.flatnonzero(is_in_sorted(hashes, again))
            rows = rows[np.lexsort((gold[rows], hashes[rows]))]  # The sort is stable, so the earliest row stays first.
            new_pair = np.append(True, np.diff(hashes[rows]) != 0)
            leads = new_pair | np.append(True, np.diff(gold[rows]) != 0)
            original[rows] = np.where(leads, -1, rows[leads][np.cumsum(leads) - 1])
            pair[rows] = np.cumsum(new_pair) - 1
            conflict[rows] = np.bincount(pair[rows], leads)[pair[rows]] > 1
        return Repeats(original, conflict, pair)
