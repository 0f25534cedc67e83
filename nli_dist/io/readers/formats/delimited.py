"""A reader for CSV and TSV. It finds the separator from the header, and whether a TSV file uses quoting from its rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from nli_dist.io.readers.columns import plain
from nli_dist.io.readers.formats.base import HEADER_ROWS, MAX_COLUMNS, MAX_ROW, Chunk, File, Record, StoredText
from nli_dist.io.readers.formats.header import check_title, is_blank, numbered, refuse, repeats, text_chunks, top_rows
from nli_dist.labels import NLI_NAMES, canonical
from nli_dist.plurals import counted

SEPARATORS = "\t,;|"
_CLEAR_LEAD = 50
"""Rows vote on whether a TSV file uses quoting. The vote ends when one side leads by this many."""


@dataclass(frozen=True)
class Header:
    number: int
    """The header's line number, or 0 if the file has no header."""
    line: str
    """The header's text, or the first row's text if the file has no header."""
    separator: str
    names: list[str]

    @property
    def padded(self) -> bool:
        """Return whether the file has a space after each separator."""
        return self.separator != "\t" and self.line.count(self.separator) == self.line.count(f"{self.separator} ")

    def split(self, line: str) -> list[str]:
        """Split a line into cells, treating quotes as ordinary text."""
        return line.rstrip("\r\n").split(self.separator)


def read(file: File) -> Iterator[Chunk]:
    file, header = _header(file)
    positions = file.wanted.locate(header.names, file.name)
    is_quoted = _uses_quoting(file, header)

    def rows(file: File) -> Iterator[tuple[int, list[str]]]:
        if is_quoted:
            return _checked_quotes(file, header)
        return ((number, header.split(line)) for number, line in _body(file, header))

    above = ((n, _cells(line, header.separator)) for n, line in islice(file.lines(), max(0, header.number - 1)))
    check_title(file, above, positions, (cells for _, cells in top_rows(rows(file.silent()))))
    usual_width = _usual_width(cells for _, cells in islice(rows(file.silent()), HEADER_ROWS))
    yield from text_chunks(file, header.names, positions, _records(file, header, positions, usual_width, rows(file)))


def stored(file: File) -> StoredText:
    file, header = _header(file)
    is_quoted = _uses_quoting(file, header)
    rows = ((number, text) for number, text, _ in _quoted_rows(file, header)) if is_quoted else _body(file, header)
    opening = "".join(line for _, line in islice(file.lines(), header.number))
    return StoredText(rows, opening, layout=(header.separator, header.padded, is_quoted, *header.names))


def _header(file: File) -> tuple[File, Header]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))  # `csv` has only this global limit.
    return (file, _find_header(file)) if file.options.header else _without_header(file)


def _find_header(file: File) -> Header:
    lines, seen = [], []
    for number, line in top_rows(file.lines()):
        readings = {
            separator: _cells(line, separator) for separator in SEPARATORS if line.count(separator) < MAX_COLUMNS
        }
        texts = {separator: file.wanted.texts_in(names) for separator, names in readings.items()}
        best = max(texts, key=texts.__getitem__, default="")
        if texts.get(best) == 2:
            return Header(number, line, best, readings[best])
        if len(readings) < len(SEPARATORS):
            raise file.too_wide()
        lines.append(line)
        seen.append(readings[best] if texts[best] else None)
    separator = _separator(lines)
    refuse(file, [names or _cells(line, separator) for names, line in zip(seen, lines, strict=True)])


def _without_header(file: File) -> tuple[File, Header]:
    lines = [line for _, line in top_rows(file.lines()) if line.strip(f"{SEPARATORS} \r\n")]
    if not lines:
        refuse(file, [])
    if "\0" in lines[0]:
        raise file.undecodable(1)
    if any(line.count(separator) >= MAX_COLUMNS for line in lines for separator in SEPARATORS):
        raise file.too_wide()
    separator = _separator(lines)
    rows = _first_rows(lines, separator)
    file, names = numbered(file, rows, _usual_width(rows))
    return file, Header(0, lines[0], separator, names)


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [line]


def _first_rows(lines: list[str], separator: str) -> list[list[str]]:
    with suppress(csv.Error):
        quoting: Literal[0, 3] = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting))
    return [line.split(separator) for line in lines]


def _separator(lines: list[str]) -> str:
    """Guess the separator of lines without a header: a tab, or else the one that gives rows of the most equal width."""
    lines = [line for line in lines if line.strip()]
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"

    def score(separator: str) -> tuple[float, int]:
        rows, text = _first_rows(lines, separator), "".join(lines)
        width = _usual_width(rows)
        even = sum(len(row) == width for row in rows) / len(rows) if width > 1 else -1
        is_prose = text.count(f"{separator} ") == text.count(separator)  # In prose, a space follows each comma.
        return even - 0.5 * is_prose, width

    return max(SEPARATORS, key=score)


def _usual_width(rows: Iterable[Sequence[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if not is_blank(cells))
    return max(widths, key=lambda width: (widths[width], -width), default=0)


def _body(file: File, header: Header) -> Iterator[tuple[int, str]]:
    return islice(file.lines(), header.number, None)


def _quoted_rows(file: File, header: Header) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yield each row's number, stored text and cells, following CSV's rules for quotes.

    A row with broken quotes has None for its cells. It ends with its first line, so it does not swallow later rows.
    """
    lines, padded = _body(file, header), header.padded
    again: deque[tuple[int, str]] = deque()

    def following(taken: list[tuple[int, str]]) -> Iterator[str]:
        yield taken[0][1]
        size = 0
        while size < MAX_ROW and (found := again.popleft() if again else next(lines, None)):
            taken.append(found)
            size += len(found[1])
            yield found[1]

    while first := again.popleft() if again else next(lines, None):
        number, line = first
        if '"' not in line and not padded:
            yield number, line, header.split(line)
            continue
        taken = [first]
        try:
            cells = next(csv.reader(following(taken), delimiter=header.separator, skipinitialspace=padded, strict=True))
        except csv.Error:
            cells = None
        if cells is None or (len(taken) > 1 and _are_rows([text for _, text in taken], header)):
            again.extendleft(reversed(taken[1:]))
            yield number, line, None
        else:
            yield number, "".join(text for _, text in taken) if len(taken) > 1 else line, cells


def _are_rows(lines: list[str], header: Header) -> bool:
    """Return whether lines that lie between two quotes are really separate rows."""
    rows = [header.split(line) for line in lines if line.strip()]
    if len(rows) < 2:
        return False
    if header.separator == "\t" and all(len(cells) >= len(header.names) for cells in rows):
        return True
    # Ordinary text has many commas, so the number of cells proves nothing. Look for a label in each line instead.
    return all(len(cells) > 2 and any(len(c) > 1 and canonical(c) in NLI_NAMES for c in cells) for cells in rows)


def _uses_quoting(file: File, header: Header) -> bool:
    """Return whether quotes are CSV quoting. They always are in CSV. In TSV, the rows that have quotes vote."""
    if header.separator != "\t" or (header.number and header.line.lstrip().startswith('"')):
        return True
    lead = 0
    for _, text, cells in _quoted_rows(file, header):
        if '"' not in text:
            continue
        if cells is None or len(cells) < len(header.names) <= len(header.split(text)):
            lead -= 1
        elif any(re.search('["\t\r\n]', cell) and _quote(cell) in text for cell in cells):
            lead += 1
        elif any('"' in cell for cell in cells):
            lead -= 1  # A program that uses quoting would have quoted this cell.
        else:
            # Needless quotes around whole cells are speech, unless all text has them, or (as Excel does) all with commas.
            wrapped = [cell for cell in cells if _quote(cell) in text]
            lead += 1 if len(wrapped) > 2 or wrapped == [cell for cell in cells if "," in cell] else -1
        if abs(lead) >= _CLEAR_LEAD:
            break
    return lead > 0


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _checked_quotes(file: File, header: Header) -> Iterator[tuple[int, list[str]]]:
    for number, _, cells in _quoted_rows(file, header):
        if cells is not None:
            yield number, cells
        else:
            file.reject(number, 'a cell opens with " and does not close with one (inside such a cell, write " as "").')


def _records(
    file: File, header: Header, positions: dict[str, int], usual_width: int, rows: Iterator[tuple[int, list[str]]]
) -> Iterator[Record]:
    """Yield the data rows, each as wide as the header. Skip blank rows and repeated headers, and reject bad widths."""
    names, last_needed = header.names, max(positions[role] for role in file.wanted.required)
    for number, cells in rows:
        if is_blank(cells) or (header.number and repeats(cells, names, positions["hypothesis"])):
            continue
        if len(cells) == len(names):
            yield number, cells
        elif fitted := _fit(cells, names, last_needed, usual_width):
            yield number, fitted + [""] * (len(names) - len(fitted))
        else:
            cause = f" (is there a {header.separator!r} in a text without quotes?)" if len(cells) > len(names) else ""
            usual = "the header has" if header.number else "most rows have"
            file.reject(number, f"{usual} {counted(len(names), 'cell')} and this row has {len(cells)}{cause}.")


def _fit(cells: list[str], names: list[str], last_needed: int, usual_width: int) -> list[str] | None:
    """Align a row that is longer or shorter than the header. Return None unless there is only one way to do so."""
    keys = [plain(name) for name in names]
    if keys[-1] == "goldlabel" and "label1" in keys:
        # GLUE's SNLI and MultiNLI give as many annotators' labels as a row has, and then the gold label.
        fixed = keys.index("label1")
        if len(cells) <= fixed:
            return None
        return [*(cells[:-1] + [""] * len(names))[: len(names) - 1], cells[-1]]
    if len(cells) < len(names):
        return cells if len(cells) > last_needed else None
    # Blank cells past the header are padding, unless a stray separator may have pushed an empty last column there.
    is_padding = len(cells) == usual_width or last_needed == len(names) - 1
    return cells if is_padding and is_blank(cells[len(names) :]) else None
