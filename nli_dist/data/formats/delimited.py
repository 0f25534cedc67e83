"""CSV and TSV: the header gives the separator, and the rows show whether a TSV file uses quoting."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter

from nli_dist.data.columns import plain
from nli_dist.data.formats.base import HEADER_ROWS, MAX_ROW, Chunk, File, Record, chunked
from nli_dist.data.formats.header import is_blank, refuse, repeats
from nli_dist.labels import NLI, NOT_ENTAILMENT, canonical

SEPARATORS = "\t,;|"
_CLEAR_LEAD = 50  # rows that settle whether a TSV file uses quoting


@dataclass(frozen=True)
class Header:
    number: int
    line: str
    separator: str
    names: list[str]

    @property
    def padded(self) -> bool:
        """Whether the file was typed with a space after each separator."""
        return self.separator != "\t" and self.line.count(self.separator) == self.line.count(f"{self.separator} ")

    def split(self, line: str) -> list[str]:
        """A line's cells, with quotes as text."""
        return line.rstrip("\r\n").split(self.separator)


def read(file: File) -> Iterator[Chunk]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))  # the module has no limit for one reader alone
    header = _find_header(file)
    positions = file.wanted.locate(header.names, file.name)
    rows: Iterator[tuple[int, list[str]]]
    if header.separator == "\t" and not _uses_quoting(file, header):
        rows = ((number, header.split(line)) for number, line in _body(file, header))
    else:
        rows = _checked_quotes(file, header)
    yield from chunked(file, list(positions), _records(file, header, list(positions.values()), rows))


def _find_header(file: File) -> Header:
    seen = []
    for number, line in islice(file.lines(), HEADER_ROWS):
        readings = []
        for separator in SEPARATORS:
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if file.wanted.texts_in(names) == 2:
                    return Header(number, line, separator, names)
                readings.append(names)
        seen.append(max(readings, key=lambda names: (file.wanted.texts_in(names), len(names)), default=[line]))
    refuse(file, seen)


def _body(file: File, header: Header) -> Iterator[tuple[int, str]]:
    return islice(file.lines(), header.number, None)


def _quoted_rows(file: File, header: Header) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's number, stored text and cells, under CSV quoting.

    A row whose quotes are broken has no cells and ends with its first line, so it takes no other row with it.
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
    """Whether lines that two quotes join are really rows of their own."""
    rows = [header.split(line) for line in lines if line.strip()]
    if len(rows) < 2:
        return False
    if header.separator == "\t" and all(len(cells) >= len(header.names) for cells in rows):
        return True
    # Text is full of commas, so there a count of cells proves nothing.
    labels = {*NLI, NOT_ENTAILMENT}
    return all(len(cells) > 2 and any(len(c) > 1 and canonical(c) in labels for c in cells) for cells in rows)


def _uses_quoting(file: File, header: Header) -> bool:
    """Whether more rows look written with CSV quoting than without."""
    if header.line.lstrip().startswith('"'):
        return True
    lead = 0
    for _, stored, cells in _quoted_rows(file, header):
        if '"' not in stored:
            continue
        if cells is None or len(cells) < len(header.names) <= len(header.split(stored)):
            lead -= 1
        elif any(re.search('["\t\r\n]', cell) and _quote(cell) in stored for cell in cells):
            lead += 1
        elif any('"' in cell for cell in cells):
            lead -= 1  # a program that quotes would have quoted this cell
        else:
            # Quotes around whole cells that need none: speech, unless they are on all text or, as from Excel, commas.
            wrapped = [cell for cell in cells if _quote(cell) in stored]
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
    file: File, header: Header, positions: list[int], rows: Iterator[tuple[int, list[str]]]
) -> Iterator[Record]:
    names, pick = header.names, itemgetter(*positions)
    first = list(islice(rows, HEADER_ROWS))
    widths = Counter(len(cells) for _, cells in first if not is_blank(cells))
    usual_width = max(widths, key=lambda width: (widths[width], -width), default=0)
    for number, cells in chain(first, rows):
        if is_blank(cells) or repeats(cells, names, positions[1]):
            continue
        if len(cells) == len(names):
            yield number, pick(cells)
        elif fitted := _fit(cells, names, max(positions), usual_width):
            yield number, pick(fitted)
        else:
            cause = f" (is there a {header.separator!r} in a text without quotes?)" if len(cells) > len(names) else ""
            file.reject(number, f"the header has {len(names)} cells and this row has {len(cells)}{cause}.")


def _fit(cells: list[str], names: list[str], last_needed: int, usual_width: int) -> list[str] | None:
    """Line up a row of another length with the header, where there is only one way to."""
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
