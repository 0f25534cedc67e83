"""The limits and types that the readers of all formats share."""

import gzip
import io
from bisect import insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers.columns import ColumnRequest
from nli_dist.io.storage import Location
from nli_dist.wording import argument

MAX_TEXT = 1_000_000
"""The most characters in a premise or a hypothesis."""
MAX_ROW = 16_000_000
"""The most characters in a stored row, including its other columns and its escapes."""
MAX_COLUMNS = 100_000
CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 32_000_000
HEADER_ROWS = 100
"""The header must be within this many rows of the top of a file."""
MAX_LINES_PER_BYTE = 10
"""A gzipped file of more than `_FREE_LINES` lines may have at most this many lines for each stored byte."""
_FREE_LINES = 1_000_000

IN_MEMORY = Location("")

Record = tuple[int, Sequence[str]]
"""A row's number and cells."""
OnBadRow = Callable[[str, str | None], None]
"""A callback that receives what is wrong with a row, and the row's label cell if that could be read."""


def ignore_bad_row(problem: str, label: str | None) -> None:
    """Do nothing. This is the `OnBadRow` callback for a pass that only looks ahead."""


@dataclass(frozen=True)
class ReadingRules:
    """The rules of reading that have changed between releases. Only `old_runs.py` turns any of them off."""

    label_synonyms: bool = True
    """Whether further spellings of NLI's labels, such as "entailed", are understood."""
    strict_file_selection: bool = True
    """Whether the files of a folder or a glob are chosen by `file_selection.py`."""
    checks_for_losses: bool = True
    """Whether input that could lose rows or labels unnoticed causes an error or a warning."""
    exact_numbers: bool = True
    """Whether ids and kept values keep the digits that a float would lose."""
    displayed_cells: bool = True
    """Whether a workbook's cells are read as the sheet shows them, including merged cells."""
    scitail_in_fingerprint: bool = True
    """Whether a set's fingerprint records that its name made it be read as SciTail."""


@dataclass(frozen=True)
class File:
    """One file of a set, with the settings for reading it and the problems found so far."""

    location: Location
    """The file's location, or `IN_MEMORY` for a table in memory."""
    name: str
    wanted: ColumnRequest
    options: ReadOptions
    on_bad_row: OnBadRow
    rejected: list[int] = field(default_factory=list)
    """The sorted numbers of the rejected rows that `PairReader` has not counted yet."""
    groups: range | None = None
    """The row groups to read from a Parquet file, or None for all of them."""
    rules: ReadingRules = field(default_factory=ReadingRules)
    notices: dict[str, str] = field(default_factory=dict)
    """Warnings for the user about how the file was read, by topic."""

    @property
    def is_gzipped(self) -> bool:
        return self.location.name.lower().endswith(".gz")

    def at(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def reject(self, row: int, reason: str, label: str | None = None) -> None:
        """Report a bad row, which the caller then leaves out. This raises an error unless bad rows are skipped."""
        self.on_bad_row(f"{self.at(row)}: {reason}", label)
        insort(self.rejected, row)

    def notice(self, topic: str, text: str) -> None:
        """Record a warning, unless there already is one on this topic."""
        self.notices.setdefault(topic, text)

    def silent(self) -> "File":
        """Return a copy that reports no bad rows or warnings, for a pass that only looks ahead."""
        return replace(self, on_bad_row=ignore_bad_row, rejected=[], notices={})

    def too_wide(self) -> InputError:
        return InputError(f"{self.name} has more columns than the limit of {MAX_COLUMNS:,}.")

    def too_long(self, row: int) -> InputError:
        return InputError(f"{self.at(row)}: the row is longer than the limit of {MAX_ROW:,} characters.")

    @contextmanager
    def binary(self) -> Iterator[Any]:
        with self.location.open() as stored:
            if self.is_gzipped:
                with gzip.GzipFile(fileobj=io.BufferedReader(stored, 1 << 20)) as unpacked:
                    yield unpacked
            else:
                yield stored

    @contextmanager
    def text(self) -> Iterator[io.TextIOWrapper]:
        is_utf8 = self.options.encoding.lower().replace("_", "-") in ("utf-8", "utf8")
        with self.binary() as stream:
            buffered = io.BufferedReader(stream, 1 << 20)
            yield io.TextIOWrapper(buffered, "utf-8-sig" if is_utf8 else self.options.encoding, newline="")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and text, including its line ending."""
        with self.text() as text:
            number = 1
            try:
                while line := text.readline(MAX_ROW + 1):
                    if len(line) > MAX_ROW:
                        raise self.too_long(number)
                    if number == _FREE_LINES + 1 and self.is_gzipped and self.rules.checks_for_losses:
                        self._check_lines()
                    yield number, line
                    number += 1
            except UnicodeDecodeError as error:
                raise self.undecodable(number + error.object.count(b"\n", 0, error.start)) from None

    def _check_lines(self) -> None:
        """Refuse a tiny file that unpacks to a huge number of lines. Counting them is much faster than reading them."""
        left = MAX_LINES_PER_BYTE * self.location.info().size
        with self.binary() as stream:
            while left >= 0 and (block := stream.read(1 << 22)):
                left -= block.count(b"\n") or block.count(b"\r")
        if left < 0:
            raise InputError(
                f"{self.name} unpacks to over a million lines and over {MAX_LINES_PER_BYTE} for each stored byte, which "
                "is the limit. Is one line repeated in it?"
            )

    def start(self) -> str:
        """Return the first few characters after any leading white space."""
        with self.text() as text:
            text.reconfigure(errors="replace")  # The format's reader reports bad bytes later, with their row.
            while block := text.read(4096):
                if block.strip():
                    return block.lstrip()
        return ""

    def undecodable(self, row: int | None = None) -> InputError:
        return InputError(
            f"{self.at(row) if row else self.name}: the file is not {self.options.encoding} text. Save it as UTF-8, or name "
            f"its encoding with data.encoding=NAME ({argument('--encoding', 'NAME')}), such as cp1252 or utf-16."
        )


@dataclass(frozen=True)
class Chunk:
    """A batch of rows that have not been checked yet. The table's columns are named by their roles."""

    file: File
    table: pa.Table
    rows: Sequence[int]
    """Each row's number in the file."""
    names: Mapping[str, str]
    """The name that each role's column has in the file."""
    class_names: tuple[str, ...] | None = None
    """The names that the file's metadata gives to its integer labels."""


@dataclass(frozen=True)
class StoredText:
    """The exact text of a file's rows and of what surrounds them, for writing a copy without some rows."""

    rows: Iterable[tuple[int, str]]
    """Each row's number and text."""
    opening: str = ""
    between: str = "\n"
    """The text to put between two rows if the first does not end with a line break."""
    closing: str = ""
    layout: Hashable = None
    """A value that is equal for files whose rows can follow the same `opening`."""


def chunked(file: File, names: Mapping[str, str], records: Iterable[Record]) -> Iterator[Chunk]:
    """Collect rows into chunks of a bounded size. Each row has one cell for each of `names`."""
    records = iter(records)
    while True:
        batch, size = [], 0
        for record in islice(records, CHUNK_ROWS):
            batch.append(record)
            size += sum(map(len, record[1]))
            if size > CHUNK_CHARACTERS:
                break
        if not batch:
            return
        rows, cells = zip(*batch, strict=True)
        columns = zip(names, zip(*cells, strict=True), strict=True)
        yield Chunk(file, pa.table({role: pa.array(values, pa.string()) for role, values in columns}), rows, names)


def first_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the first 256 MB of a set, which is as much as is worth reading to write a helpful message."""
    size = 0
    for chunk in chunks:
        yield chunk
        size += chunk.table.nbytes
        if size > 256_000_000:
            return
