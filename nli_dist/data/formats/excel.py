"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from nli_dist.data.formats.base import HEADER_ROWS, Chunk, File, Record, chunked
from nli_dist.data.formats.header import is_blank, refuse, repeats
from nli_dist.errors import InputError, first_line

_ERRORS = frozenset(["#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"])
_CONTROL = re.compile("_x(00[01][0-9A-F])_")  # how a workbook stores a carriage return and its like


def read(file: File) -> Iterator[Chunk]:
    import openpyxl

    with file.binary() as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheet, number, header = _find_table(file, book)
            positions = file.wanted.locate(header, file.name)
            yield from chunked(file, list(positions), _records(file, sheet, number, header, list(positions.values())))
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise InputError(f"{file.name} cannot be read as an xlsx workbook: {first_line(error)}") from None


def _find_table(file: File, book: Any) -> tuple[Any, int, list[str]]:
    """The one visible sheet that holds pairs, its header's row number, and that header."""
    tables, seen = [], []
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # some programs record too small a range
        for number, cells in islice(_rows(sheet), HEADER_ROWS):
            if file.wanted.texts_in(cells) == 2:
                tables.append((sheet, number, cells))
                break
            seen.append(cells)
    if not tables:
        refuse(file, seen)
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _, _ in tables)
        raise InputError(f"{file.name} has pairs on several sheets: {titles}. Save each as a file of its own.")
    return tables[0]


def _records(file: File, sheet: Any, after: int, header: list[str], positions: list[int]) -> Iterator[Record]:
    for number, cells in islice(_rows(sheet), after, None):
        if is_blank(cells) or repeats(cells, header, positions[1]):
            continue
        picked = [cells[i] if i < len(cells) else "" for i in positions]
        if errors := _ERRORS.intersection(picked[:2]):
            file.reject(number, f"a cell holds the spreadsheet error {min(errors)} in place of its text.")
        else:
            yield number, picked


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    return enumerate(([_text(value) for value in row] for row in sheet.iter_rows(values_only=True)), 1)


def _text(value: object) -> str:
    if isinstance(value, str):
        return _CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
