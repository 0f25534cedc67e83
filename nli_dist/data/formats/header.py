"""Finding a table's header, under any title, in a text file or a sheet."""

from collections.abc import Sequence
from typing import NoReturn

from nli_dist.data.columns import plain, shown
from nli_dist.data.formats.base import File
from nli_dist.errors import InputError


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def repeats(cells: Sequence[str], header: Sequence[str], at: int) -> bool:
    """Whether a row is the header again, as where files were joined. `at` is a column to try first, for speed."""
    return len(cells) > at and cells[at] == header[at] and [*map(plain, cells)] == [*map(plain, header)]


def refuse(file: File, rows: Sequence[Sequence[str]]) -> NoReturn:
    """Explain why none of the file's first rows is a header."""
    rows = [row for row in rows if not is_blank(row)]
    if not rows:
        raise InputError(f"{file.name} is empty.")
    if "\0" in "".join(rows[0]):
        raise file.undecodable(1)
    nearest = max(rows, key=file.wanted.texts_in)
    if not file.wanted.texts_in(nearest):
        nearest = next((row for row in rows if sum(map(bool, row)) > 1), rows[0])
    columns = file.wanted.columns
    if file.wanted.texts_in(nearest) or columns.premise or columns.hypothesis:
        file.wanted.locate(nearest, file.name)
    raise InputError(
        f"{file.name} has no header with a premise and a hypothesis column; it starts with {shown(nearest)}. "
        "Add a header row, or name the columns with data.columns.premise=NAME and data.columns.hypothesis=NAME "
        "(--premise-column NAME, --hypothesis-column NAME)."
    )
