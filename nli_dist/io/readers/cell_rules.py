"""The checks that a row's premise, hypothesis and weight must pass."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.io.readers.columns import TEXTS
from nli_dist.io.readers.formats.base import MAX_TEXT

_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def usable(table: pa.Table) -> pa.Array:
    """Return whether each row's two texts are valid, and its weight too if it has one."""
    good = pc.and_(*(_is_text(table[role].combine_chunks()) for role in TEXTS))
    return pc.and_(good, weights(table).is_valid()) if "weight" in table.column_names else good


def weights(table: pa.Table) -> pa.Array:
    """Parse the `weight` column as float32. A cell that is not a finite, non-negative number becomes null."""
    cells = pc.utf8_trim_whitespace(table["weight"].combine_chunks())
    numbers = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None).cast(pa.float64())
    in_range = pc.and_(pc.greater_equal(numbers, 0), pc.less_equal(numbers, float(np.finfo(np.float32).max)))
    return pc.if_else(in_range, numbers, None).cast(pa.float32())


def problem(table: pa.Table, row: int) -> str:
    """Return a sentence that says why a row's text or weight is not valid."""
    for role in TEXTS:
        text = table[role].slice(row, 1).combine_chunks()
        if (length := pc.utf8_length(text)[0].as_py()) > MAX_TEXT:
            return f"the {role} has {length:,} characters, and the limit is {MAX_TEXT:,}."
        if not _is_text(text)[0].as_py():
            return f"the {role} is empty."
    cell = table["weight"][row].as_py().strip()
    fault = f"{cell[:40]!r} is not a finite number from 0 up" if cell else "is empty"
    return f"the weight {fault}. Write it as 1, 0.5 or 1000: with a decimal point, and no comma or unit."


def _is_text(texts: pa.Array) -> pa.Array:
    length = pc.utf8_length(texts)
    return pc.and_not(pc.and_(pc.greater(length, 0), pc.less_equal(length, MAX_TEXT)), pc.utf8_is_space(texts))
