"""The text that a spreadsheet shows for a cell, such as 00042 or 15% where 42 or 0.15 is stored."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from xlfmt import format_value

_CONTROL = re.compile("_x(00[01][0-9A-F])_")  # This is how a workbook escapes control characters.
_MAX_FORMAT = 255
"""The most characters in a number format. Excel has the same limit."""
_REGIONAL_IDS = frozenset([*range(5, 9), 14, *range(22, 37), 42, 44, *range(50, 164)])
"""The ids of the built-in number formats that depend on the regional settings of the user's computer."""
_LOCALE = re.compile(r"\[\$[^\]-]*-([^\]]+)\]")
_ENGLISH = re.compile(r"[0-9a-f]{0,2}09|en(-[a-z]+)?", re.IGNORECASE)
_LITERAL = re.compile(r'"[^"]*"|\\.|[_*].|\[\$[^\]]*\]')
_OTHER_NUMERALS = re.compile(r"\[(dbnum|natnum)|\[\$[^\]-]*-[0-9a-f]{5,}\]", re.IGNORECASE)
_OTHER_CALENDAR = re.compile(r"[geb]|aaa", re.IGNORECASE)


def stored_text(value: object) -> str:
    """Return a cell's stored value as text, ignoring its number format."""
    if isinstance(value, str):
        return _CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def shown_text(cell: Any, on_unknown: Callable[[], None]) -> str:
    """Return the text that the cell shows. If that cannot be known, call `on_unknown` and return the stored value."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return stored_text(value)
    if isinstance(value, bool):
        return str(value).upper()
    code = cell.number_format
    if isinstance(value, str):
        return _with_affixes(stored_text(value), code)
    is_date = isinstance(value, date | time | timedelta)
    if cell.style_array.numFmtId not in _REGIONAL_IDS or code != "General":
        if code.lower() in ("general", "@"):
            return _general(value)
        if not (is_date and cell.style_array.numFmtId in _REGIONAL_IDS) and _can_be_shown(code, is_date):
            number = value / timedelta(days=1) if isinstance(value, timedelta) else value
            with suppress(ValueError, ArithmeticError):
                if text := format_value(number, code, date1904=cell.parent.parent.epoch.year == 1904).strip():
                    return str(text)
    on_unknown()
    return stored_text(value)


def shown_label(cell: Any, on_unknown: Callable[[], None]) -> str:
    """Return a label cell's text. A number is read as stored unless it is shown as a word, so a 0 shown as - stays 0."""
    if isinstance(cell.value, bool) or not isinstance(cell.value, int | float):
        return shown_text(cell, on_unknown)
    text = shown_text(cell, lambda: None)
    return text if any(map(str.isalpha, re.sub(r"[eE][-+][0-9]+", "", text))) else _general(cell.value)


def _general(value: object) -> str:
    """Format a value with the 15 digits that Excel keeps. A narrow column shows fewer, but ids must stay distinct."""
    if isinstance(value, float) and not value.is_integer():
        return f"{Decimal(f'{value:.15g}'):f}"
    return stored_text(value)


def _with_affixes(text: str, code: str) -> str:
    """Apply a text format such as `"ID-"@`. A format that only adds padding is ignored."""
    if code == "@" or code.count("@") != 1 or len(code) > _MAX_FORMAT:
        return text
    shown = str(format_value(text, code))
    return text if shown.strip() in ("", text.strip()) else shown


@lru_cache(maxsize=1024)
def _can_be_shown(code: str, is_date: bool) -> bool:
    """Return whether a number format needs only English words, Western numerals and the Gregorian calendar."""
    if len(code) > _MAX_FORMAT or _OTHER_NUMERALS.search(code):
        return False
    if not is_date:
        return True
    fields = re.sub(r"\[[^\]]*\]", "", _LITERAL.sub("", code))
    locales = [locale.lower() for locale in _LOCALE.findall(code)]
    if _OTHER_CALENDAR.search(fields) or any(locale in ("f800", "f400") or locale[:2] == "x-" for locale in locales):
        return False
    return all(map(_ENGLISH.fullmatch, locales)) or not re.search("mmm|ddd|am/pm", fields, re.IGNORECASE)
