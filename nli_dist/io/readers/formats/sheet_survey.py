"""Facts about a sheet that openpyxl's streaming mode does not give. All use of openpyxl's private API is here."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import iterparse

from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from nli_dist.io.readers.formats.base import HEADER_ROWS

_MAIN = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ROW, _MERGE, _FORMULA, _VALUE = (_MAIN + tag for tag in ("row", "mergeCell", "f", "v"))

RowsByColumn = dict[int, list[int]]


@dataclass(frozen=True)
class SheetSurvey:
    """A sheet's merged cells, and its formulas that have no stored value. Rows count from 1, and columns from 0."""

    uncalculated: RowsByColumn = field(default_factory=dict)
    """For each column, the first rows that hold a formula without a stored value."""
    merged: dict[int, dict[int, int]] = field(default_factory=dict)
    """The last row of each range that is merged over several rows, by its first row and then its first column."""

    @staticmethod
    def of(sheet: Any) -> "SheetSurvey":
        empty: RowsByColumn = defaultdict(list)
        zero: RowsByColumn = defaultdict(list)
        merged: dict[int, dict[int, int]] = defaultdict(dict)
        has_results, row = False, 0
        with sheet._get_source() as source:
            for _, element in iterparse(source):
                if element.tag == _MERGE:
                    left, first, _, last = range_boundaries(element.get("ref"))
                    if left and first and last > first:
                        merged[first][left - 1] = last
                elif element.tag == _ROW:
                    row = int(float(element.get("r", row + 1)))
                    for place, cell in enumerate(element):
                        if cell.find(_FORMULA) is None:
                            continue
                        value = cell.findtext(_VALUE)
                        is_text = cell.get("t") == "inlineStr" or (cell.get("t") == "str" and value is not None)
                        if is_text or value not in (None, "", "0"):
                            has_results = True
                            continue
                        column = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else place
                        if len(rows := (zero if value else empty)[column]) <= HEADER_ROWS:
                            rows.append(row)
                    element.clear()
        # XlsxWriter stores 0 for every formula, and asks the program that opens the workbook to calculate them.
        if zero and not has_results and _asks_for_calculation(sheet.parent._archive):
            for column, rows in zero.items():
                empty[column] += rows
        return SheetSurvey(dict(empty), dict(merged))

    def filled(self, rows: Iterable[Sequence[Any]], after: int) -> Iterator[Sequence[Any]]:
        """Yield the rows, repeating each merged cell that starts below row `after` in every row that it covers."""
        spanning: dict[int, tuple[int, Any]] = {}
        for number, row in enumerate(rows, 1):
            spanning = {column: span for column, span in spanning.items() if span[0] >= number}
            if spanning and any(cell.value is not None for cell in row):
                padded = [*row, *[EMPTY_CELL] * (max(spanning) + 1 - len(row))]
                yield [spanning[column][1] if column in spanning else cell for column, cell in enumerate(padded)]
            else:
                yield row
            if number > after:
                starting = self.merged.get(number, {}).items()
                spanning |= {column: (last, row[column]) for column, last in starting if column < len(row)}


def _asks_for_calculation(archive: zipfile.ZipFile) -> bool:
    name = "xl/workbook.xml"
    return name in archive.namelist() and bool(re.search(rb"""fullCalcOnLoad=["'](1|true)""", archive.read(name)))
