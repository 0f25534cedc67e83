"""Conversion of cells of any type, from JSON, Arrow, NumPy or pandas, to plain JSON values."""

import json
import math
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

MAX_DEPTH = 100
"""The most levels of nested lists and objects in an id or a kept value."""
SURROGATE = re.compile("[\ud800-\udfff]")

_encode = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(slots=True)
class Number:
    """A JSON number with a fraction or an exponent. It keeps its spelling, because it may be read as text."""

    spelling: str


def to_json(value: Any, *, exact: bool = True) -> str:
    text = _encode(value if type(value) is str else plain_value(value, exact=exact))
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


def group_text(value: Any) -> str:
    """Return a cell as the name of a group. A whole number is spelt the same whatever its type, so 7.0 is "7"."""
    if isinstance(value, float | np.floating | Decimal | Number):
        text = value.spelling if isinstance(value, Number) else str(value)
        if math.isnan(float(text)):
            return ""
        with suppress(ArithmeticError):
            if math.isfinite(float(text)) and (number := Decimal(text)) == number.to_integral_value():
                return str(int(number))
        return text
    value = plain_value(value)
    if isinstance(value, str):
        return SURROGATE.sub("\ufffd", value)
    return "" if value is None else to_json(value)


def plain_value(value: Any, depth: int = 0, *, exact: bool = True) -> Any:
    """Convert a value to JSON's types. NaN and other missing values become None, and dates become ISO text.

    A decimal number that no float equals becomes text, or is rounded to a float if `exact` is false. Any other object
    becomes its `str`.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.datetime64):
        if exact and not np.isnat(value) and value != value.astype("datetime64[us]"):
            return str(value)
        value = value.astype("datetime64[us]")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if depth == MAX_DEPTH:
            raise ValueError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(value, Mapping):
            return {str(key): plain_value(item, depth + 1, exact=exact) for key, item in value.items()}
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return [plain_value(item, depth + 1, exact=exact) for item in items]
    return _scalar(value.value if isinstance(value, Enum) else value, exact)


def _scalar(value: Any, exact: bool) -> Any:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, int | str):
        return value
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return int(value)
    if isinstance(value, float | Decimal | Number):
        number = float(value.spelling if isinstance(value, Number) else value)
        if exact and not isinstance(value, float) and (text := _text_if_inexact(value, number)):
            return text
        return number if math.isfinite(number) else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))  # A memory address would differ between runs.


def _text_if_inexact(value: Decimal | Number, nearest: float) -> str | None:
    """Return a decimal number as text if converting it to the nearest float would change it, and otherwise None."""
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() and Decimal(repr(nearest)) != value else None
    is_a_printed_float = abs(nearest) < 1e6 and value.spelling == f"{nearest:.17g}"  # C prints floats this way.
    with suppress(ArithmeticError):  # An exponent may be too large even for a Decimal.
        if is_a_printed_float or Decimal(repr(nearest)) == Decimal(value.spelling):
            return None
    return value.spelling
