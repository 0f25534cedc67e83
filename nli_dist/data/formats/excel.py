"""Excel workbooks."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from nli_dist.data.columns import TEXTS
from nli_dist.data.formats import packed
from nli_dist.data.formats.base import MAX_ROW, Chunk, File, Record
from nli_dist.data.formats.header import is_blank, numbered, refuse, repeats, text_chunks, top
from nli_dist.errors import InputError, first_line

MAX_SHEET_ROWS = 1_048_576
"""As in Excel."""

_ERRORS = frozenset(["#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"])
_CONTROL = re.compile("_x(00[01][0-9A-F])_")  # how a workbook stores a carriage return and its like


def read(file: File) -> Iterator[Chunk]:
    packed.check_gzip(file)
    with file.binary() as stream:
        try:
            packed.check_workbook(file, stream)
            sheet, number, header = _find_table(file, _load(stream))
            if not file.options.header:
                rows = [cells for _, cells in top(_rows(file, sheet)) if not is_blank(cells)]
                width = max(map(len, rows))
                file, header = numbered(file, [row + [""] * (width - len(row)) for row in rows], width)
            positions = file.wanted.locate(header, file.name)
            yield from text_chunks(file, header, positions, _records(file, sheet, number, header, positions))
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise InputError(f"{file.name} cannot be read as an xlsx workbook: {first_line(error)}") from None


def copy(file: File, sink: Any, is_dropped: Callable[[int], bool]) -> None:
    """Write every sheet's values and number formats, less some rows of the pairs' sheet. A formula becomes its value."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def copied(cell: Any, sheet: Any) -> Any:
        new = WriteOnlyCell(sheet, cell.value)
        if isinstance(cell.value, str) and cell.data_type != "e":
            new.data_type = "s"  # openpyxl would take text that starts with = for a formula
        if cell.number_format not in (None, "General"):
            new.number_format = cell.number_format
        return new

    with file.binary() as stream, tempfile.TemporaryFile() as spool:
        book, written = _load(stream), openpyxl.Workbook(write_only=True)
        pairs = _find_table(file, book)[0]
        written.epoch = book.epoch
        for sheet in book.worksheets:
            target = written.create_sheet(sheet.title)
            target.sheet_state = sheet.sheet_state
            sheet.reset_dimensions()
            for number, row in enumerate(islice(sheet.iter_rows(), MAX_SHEET_ROWS), 1):
                if sheet is not pairs or not is_dropped(number):
                    target.append([None if cell.value is None else copied(cell, target) for cell in row])
        written.save(spool)  # a zip file is written with seeks, which a gzip stream does not allow
        spool.seek(0)
        shutil.copyfileobj(spool, sink)


def _load(stream: Any) -> Any:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        return openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)


def _find_table(file: File, book: Any) -> tuple[Any, int, list[str]]:
    """The one visible sheet that holds pairs, its header's row number, and that header (0 and nothing if it has none)."""
    tables, seen = [], []
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # some programs record too small a range
        for number, cells in top(_rows(file, sheet)):
            if file.options.header and file.wanted.texts_in(cells) == 2:
                tables.append((sheet, number, cells))
                break
            if not file.options.header and sum(map(bool, cells)) > 1:
                tables.append((sheet, 0, []))
                break
            seen.append(cells)
    if not tables and not file.options.header:
        raise InputError(f"{file.name} has no sheet with two columns.")
    if not tables:
        refuse(file, seen)
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _, _ in tables)
        raise InputError(f"{file.name} has pairs on several sheets: {titles}. Save each as a file of its own.")
    return tables[0]


def _records(file: File, sheet: Any, after: int, header: list[str], positions: dict[str, int]) -> Iterator[Record]:
    width = max(positions.values()) + 1
    for number, cells in islice(_rows(file, sheet), after, None):
        if is_blank(cells) or (after and repeats(cells, header, positions["hypothesis"])):
            continue
        cells += [""] * (width - len(cells))
        if errors := _ERRORS.intersection(cells[positions[role]] for role in TEXTS):
            label = cells[positions["label"]] if "label" in positions else None
            file.reject(number, f"a cell holds the spreadsheet error {min(errors)} in place of its text.", label)
        else:
            yield number, cells


def _rows(file: File, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"{file.name} has a sheet of more rows than the limit of {MAX_SHEET_ROWS:,}.")
        if sum(len(value) for value in row if isinstance(value, str)) > MAX_ROW:  # cells may share one long string
            raise file.too_long(number)
        yield number, [_text(value) for value in row]


def _text(value: object) -> str:
    if isinstance(value, str):
        return _CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
