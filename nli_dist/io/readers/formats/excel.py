"""A reader for Excel workbooks."""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from nli_dist.errors import InputError, first_line
from nli_dist.io.readers.columns import TEXTS, shown
from nli_dist.io.readers.formats import compression
from nli_dist.io.readers.formats.base import MAX_ROW, Chunk, File, Record
from nli_dist.io.readers.formats.cell_display import shown_label, shown_text, stored_text
from nli_dist.io.readers.formats.header import (
    check_title,
    is_blank,
    labels_in,
    numbered,
    refuse,
    repeats,
    text_chunks,
    top_rows,
)
from nli_dist.io.readers.formats.sheet_survey import SheetSurvey
from nli_dist.labels import label_key

MAX_SHEET_ROWS = 1_048_576
"""The most rows in a sheet. Excel has the same limit."""

_ERRORS = frozenset(["#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A"])


def read(file: File) -> Iterator[Chunk]:
    compression.check_gzip(file)
    with file.binary() as stream:
        try:
            compression.check_workbook(file, stream)
            book = _load(stream)
            sheet, number, header = _find_table(file, book)
            if not file.options.header:
                rows = [cells for _, cells in top_rows(_rows(file, sheet)) if not is_blank(cells)]
                width = max(map(len, rows))
                file, header = numbered(file, [row + [""] * (width - len(row)) for row in rows], width)
            positions = file.wanted.locate(header, file.name)
            survey = SheetSurvey.of(sheet) if file.rules.displayed_cells else SheetSurvey()
            if file.rules.checks_for_losses:
                below = [cells for _, cells in top_rows(islice(_rows(file, sheet), number, None))]
                check_title(file, islice(_rows(file, sheet), max(0, number - 1)), positions, below)
                _check_other_sheets(file, book, sheet, labels_in(below, positions))
                _check_formulas(file, survey, number, header, positions)
            names, in_order = [header[i] for i in positions.values()], {role: i for i, role in enumerate(positions)}
            yield from text_chunks(file, names, in_order, _records(file, sheet, survey, number, header, positions))
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on any error that its zip and XML parsers raise.
            raise InputError(f"{file.name} cannot be read as an xlsx workbook: {first_line(error)}") from None


def copy(file: File, sink: Any, is_dropped: Callable[[int], bool]) -> None:
    """Copy every sheet's values and number formats, without the dropped rows of the sheet that holds the pairs.

    A formula is replaced by its value. In the pairs' sheet, a cell that is merged over several rows is written in each.
    """

    def copied(cell: Any, sheet: Any) -> Any:
        new = WriteOnlyCell(sheet, cell.value)
        if isinstance(cell.value, str) and cell.data_type != "e":
            new.data_type = "s"  # Otherwise openpyxl takes text that starts with = for a formula.
        if cell.number_format not in (None, "General"):
            new.number_format = cell.number_format
        return new

    with file.binary() as stream, tempfile.TemporaryFile() as spool:
        book, written = _load(stream), openpyxl.Workbook(write_only=True)
        pairs, header_row, _ = _find_table(file, book)
        written.epoch = book.epoch
        for sheet in book.worksheets:
            target = written.create_sheet(sheet.title)
            target.sheet_state = sheet.sheet_state
            sheet.reset_dimensions()
            rows = SheetSurvey.of(sheet).filled(sheet.iter_rows(), header_row) if sheet is pairs else sheet.iter_rows()
            for number, row in enumerate(islice(rows, MAX_SHEET_ROWS), 1):
                if sheet is not pairs or not is_dropped(number):
                    target.append([None if cell.value is None else copied(cell, target) for cell in row])
        written.save(spool)  # Writing a zip file needs seeks, which a gzip stream does not allow.
        spool.seek(0)
        shutil.copyfileobj(spool, sink)


def _load(stream: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions.
        return openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)


def _find_table(file: File, book: Any) -> tuple[Any, int, list[str]]:
    """Return the one visible sheet that holds pairs, its header's row number (0 if it has none), and the header."""
    tables, seen = [], []
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # Some programs record too small a range of cells.
        for number, cells in top_rows(_rows(file, sheet)):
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


def _check_other_sheets(file: File, book: Any, pairs: Any, labels: set[str]) -> None:
    """Refuse another sheet that seems to hold more pairs, and warn of any other sheet that holds a table."""
    unread = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        rows = (
            [] if sheet is pairs else [cells for _, cells in top_rows(_rows(file, sheet)) if sum(map(bool, cells)) > 1]
        )
        like_pairs = sum(
            sum(" " in cell.strip() for cell in cells) > 1 and not labels.isdisjoint(map(label_key, cells))
            for cells in rows
        )
        # A sheet that explains the labels has a row for each.
        if sheet.sheet_state == "visible" and like_pairs > max(len(labels), len(rows) / 2):
            raise InputError(
                f"{file.name}: the sheet {sheet.title!r} seems to hold pairs too, but not under the header of "
                f"{pairs.title!r}. Save each sheet as a file of its own."
            )
        if rows:
            unread.append(sheet.title)
    if unread:
        file.notice("sheets", f"the sheet {pairs.title!r} is read, and these are not: {shown(unread)}.")


def _check_formulas(file: File, survey: SheetSurvey, after: int, header: list[str], positions: dict[str, int]) -> None:
    """Refuse a formula without a stored value in any column that is read."""
    columns = {i for role, i in positions.items() if role == "id" or role in file.wanted.required}
    if found := [(row, i) for i in columns for row in survey.uncalculated.get(i, ()) if row > after]:
        row, column = min(found)
        raise InputError(
            f"{file.at(row)}: the cell under {header[column]!r} is a formula whose value is not stored. Open the "
            "workbook in a spreadsheet program and save it, which stores the values."
        )


def _records(
    file: File, sheet: Any, survey: SheetSurvey, after: int, header: list[str], positions: dict[str, int]
) -> Iterator[Record]:
    """Yield each data row's number, and its text for each role."""
    for number, row in islice(_cells(file, survey.filled(sheet.iter_rows(), after)), after, None):
        stored = [stored_text(cell.value) for cell in row]
        if is_blank(stored) or (after and repeats(stored, header, positions["hypothesis"])):
            continue
        cells = {
            role: _text(file, role, row[i], number, header[i]) if i < len(row) else "" for role, i in positions.items()
        }
        if errors := _ERRORS.intersection(cells[role] for role in TEXTS):
            problem = f"a cell holds the spreadsheet error {min(errors)} in place of its text."
            file.reject(number, problem, cells.get("label"))
        else:
            yield number, list(cells.values())


def _text(file: File, role: str, cell: Any, number: int, column: str) -> str:
    """Return a cell's text as the sheet shows it. A weight is always the stored number."""
    if role == "weight" or not file.rules.displayed_cells:
        return stored_text(cell.value)

    def on_unknown() -> None:
        file.notice(
            f"format of {column}",
            f"the format of the column {column!r} hides its values or depends on a language or region, so the stored "
            f"values are read, such as {stored_text(cell.value)!r} in row {number}. To control the text, store it as text.",
        )

    return (shown_label if role == "label" else shown_text)(cell, on_unknown)


def _rows(file: File, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    return ((number, [stored_text(cell.value) for cell in row]) for number, row in _cells(file, sheet.iter_rows()))


def _cells(file: File, rows: Iterable[Sequence[Any]]) -> Iterator[tuple[int, Sequence[Any]]]:
    for number, row in enumerate(rows, 1):
        if number > MAX_SHEET_ROWS:
            raise InputError(f"{file.name} has a sheet of more rows than the limit of {MAX_SHEET_ROWS:,}.")
        if sum(len(cell.value) for cell in row if isinstance(cell.value, str)) > MAX_ROW:  # Cells can share a string.
            raise file.too_long(number)
        yield number, row
