"""Finding the header of a text file or a sheet, which may be below a title, and reading files that have no header."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NoReturn, TypeVar

from nli_dist.errors import InputError
from nli_dist.io.readers.columns import TEXTS, USUAL_NAMES, holds_json, plain, setting_for, shown
from nli_dist.io.readers.formats.base import HEADER_ROWS, Chunk, File, Record, chunked
from nli_dist.io.readers.values import to_json
from nli_dist.labels import NLI_NAMES, label_key
from nli_dist.plurals import counted
from nli_dist.wording import argument

HEADER_CHARACTERS = 500_000
"""The most characters that may come before a header."""

Row = TypeVar("Row", bound=Sequence[str])

_USUAL = frozenset(plain(name) for names in USUAL_NAMES.values() for name in names)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def repeats(cells: Sequence[str], header: Sequence[str], at: int) -> bool:
    """Return whether a row repeats the header, as in files that were joined. Column `at` is compared first, for speed."""
    return len(cells) > at and cells[at] == header[at] and [*map(plain, cells)] == [*map(plain, header)]


def top_rows(rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """Yield the first numbered lines or rows of a file, as far down as a header may be."""
    size = 0
    for number, row in islice(rows, HEADER_ROWS):
        yield number, row
        size += len(row) + (0 if isinstance(row, str) else sum(map(len, row)))
        if size > HEADER_CHARACTERS:
            return


def numbered(file: File, rows: Sequence[Sequence[str]], width: int) -> tuple[File, list[str]]:
    """Prepare to read a file that has no header and starts with `rows`. Return the file, and numbers as column names."""
    for row in rows[:5]:
        names = {plain(cell) for cell in row if len(cell) < 40}
        if len(names & _USUAL) > 1 or (row is rows[0] and names & {"label", "goldlabel"}):
            raise InputError(
                f"{file.name} seems to have a header: {shown(row)}. "
                f"Leave out data.header=false ({argument('--no-header', False)})."
            )
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    has_later_text = any(all(" " in cell.strip() for cell in column) for column in columns[2:])
    for number, (role, column) in enumerate(zip(TEXTS, columns, strict=False), 1):
        is_code = all(cell.isascii() and " " not in cell.strip() for cell in column)
        if is_code and has_later_text and not file.wanted.given(role):
            raise InputError(
                f"{file.name}: column {number} does not look like a {role}; it starts with {shown(column[:3])}. "
                f"Give each column's number, as in {setting_for(role, 'NUMBER')}."
            )
    return replace(file, wanted=file.wanted.numbered()), [str(number) for number in range(1, width + 1)]


def check_title(
    file: File, above: Iterable[Record], positions: Mapping[str, int], below: Iterable[Sequence[str]]
) -> None:
    """Check the rows above the header. Refuse a labelled pair there, as after sorting a file, and warn of other rows."""
    places = [positions[role] for role in (*TEXTS, "label") if role in positions]
    full = [(number, row) for number, row in above if all(i < len(row) and row[i].strip() for i in places)]
    if not (full and file.rules.checks_for_losses):
        return
    labels = labels_in(below, positions) | NLI_NAMES
    if first := next((number for number, row in full if labels_in([row], positions) & labels), None):
        raise InputError(f"{file.at(first)}: a labelled pair stands above the header. Move the header to the top.")
    file.notice("title", f"{counted(len(full), 'row is', 'rows are')} skipped as a title above the header.")


def labels_in(rows: Iterable[Sequence[str]], positions: Mapping[str, int]) -> set[str]:
    at = positions.get("label")
    return {label_key(row[at]) for row in rows if at is not None and at < len(row)} - {""}


def text_chunks(
    file: File, header: Sequence[str], positions: dict[str, int], rows: Iterable[Record]
) -> Iterator[Chunk]:
    """Collect rows of text cells into chunks. Each row must have a cell at every one of `positions`."""
    cells = [(i, holds_json(role)) for role, i in positions.items()]
    records = ((number, [to_json(row[i]) if is_json else row[i] for i, is_json in cells]) for number, row in rows)
    return chunked(file, {role: header[i] for role, i in positions.items()}, records)


def refuse(file: File, rows: Sequence[Sequence[str]]) -> NoReturn:
    """Raise an error that explains why none of the file's first rows is a header."""
    rows = [row for row in rows if not is_blank(row)]
    if not rows:
        raise InputError(f"{file.name} is empty.")
    if any("\0" in cell for cell in rows[0]):
        raise file.undecodable(1)
    nearest = max(rows, key=file.wanted.texts_in)
    if not file.wanted.texts_in(nearest):
        nearest = next((row for row in rows if sum(map(bool, row)) > 1), rows[0])
    named = file.wanted.columns.premise or file.wanted.columns.hypothesis
    if file.wanted.texts_in(nearest) or (named and not named.isdigit()):
        file.wanted.locate(nearest, file.name)
    raise InputError(
        f"{file.name} has no header with a premise and a hypothesis column; it starts with {shown(nearest)}. "
        f"If that is data, set data.header=false ({argument('--no-header', False)}). If it is a header, name the columns "
        f"with {setting_for('premise')} and {setting_for('hypothesis')}."
    )
