"""What every format shares: the limits, the file being read, and the chunks that it yields."""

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
from nli_dist.io.readers.columns import Wanted
from nli_dist.io.storage import Location

MAX_TEXT = 1_000_000
"""Characters in a premise or a hypothesis."""
MAX_ROW = 16_000_000
"""Characters in a row as it is stored, with its other columns and its escapes."""
MAX_COLUMNS = 100_000
CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 32_000_000
HEADER_ROWS = 100
"""How far down a file its header may stand."""
MAX_LINES_A_BYTE = 10
"""Lines for each stored byte of a gzipped file, once it has more than _FREE_LINES."""
_FREE_LINES = 1_000_000
RUN_FORMAT = 3
"""Today's. A run of format 1 or 2 must resume with the rows that it began with, so its sets are read as they were."""

NOWHERE = Location("")

Record = tuple[int, Sequence[str]]
"""A row's number and cells."""
OnBadRow = Callable[[str, str | None], None]
"""Takes what is wrong with a row, and its label cell if that could be read."""


def ignore_bad_row(problem: str, label: str | None) -> None:
    """The `OnBadRow` of a pass that only looks ahead."""


@dataclass(frozen=True)
class File:
    """One file, and how to read it."""

    location: Location
    """NOWHERE for a table in memory."""
    name: str
    wanted: Wanted
    options: ReadOptions
    on_bad_row: OnBadRow
    rejected: list[int] = field(default_factory=list)
    """The numbers of the rejected rows that the reader has yet to count, in order."""
    groups: range | None = None
    """Of a Parquet file, the row groups to read, if not all."""
    run_format: int = RUN_FORMAT
    notices: dict[str, str] = field(default_factory=dict)
    """What the user should know about how the file was read, by topic."""

    @property
    def as_released(self) -> bool:
        """Whether the file is read for a run of format 1 or 2."""
        return self.run_format < 3

    @property
    def is_gzipped(self) -> bool:
        return self.location.name.lower().endswith(".gz")

    def at(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def reject(self, row: int, reason: str, label: str | None = None) -> None:
        """Report a bad row, which then goes in no chunk. This returns only where bad rows are skipped."""
        self.on_bad_row(f"{self.at(row)}: {reason}", label)
        insort(self.rejected, row)

    def notice(self, topic: str, text: str) -> None:
        """Keep the first notice on each topic."""
        self.notices.setdefault(topic, text)

    def silent(self) -> "File":
        """The same file, for a pass that only looks ahead."""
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
        """Each line's number and text, with its ending."""
        with self.text() as text:
            number = 1
            try:
                while line := text.readline(MAX_ROW + 1):
                    if len(line) > MAX_ROW:
                        raise self.too_long(number)
                    if number == _FREE_LINES + 1 and self.is_gzipped and not self.as_released:
                        self._check_lines()
                    yield number, line
                    number += 1
            except UnicodeDecodeError as error:
                raise self.undecodable(number + error.object.count(b"\n", 0, error.start)) from None

    def _check_lines(self) -> None:
        """Refuse a tiny file of endless lines by counting them, which is much faster than reading them."""
        left = MAX_LINES_A_BYTE * self.location.info().size
        with self.binary() as stream:
            while left >= 0 and (block := stream.read(1 << 22)):
                left -= block.count(b"\n") or block.count(b"\r")
        if left < 0:
            raise InputError(
                f"{self.name} unpacks to over a million lines and over {MAX_LINES_A_BYTE} for each stored byte, which "
                "is the limit. Is one line repeated in it?"
            )

    def start(self) -> str:
        """The first few characters after any white space."""
        with self.text() as text:
            text.reconfigure(errors="replace")  # the format's own reader reports these, with their row
            while block := text.read(4096):
                if block.strip():
                    return block.lstrip()
        return ""

    def undecodable(self, row: int | None = None) -> InputError:
        return InputError(
            f"{self.at(row) if row else self.name}: the file is not {self.options.encoding} text. Save it as UTF-8, or name "
            "its encoding with data.encoding=NAME (--encoding NAME), such as cp1252 or utf-16."
        )


@dataclass(frozen=True)
class Chunk:
    """Rows under the output columns' names, not yet checked."""

    file: File
    table: pa.Table
    rows: Sequence[int]
    """Each row's number in the file."""
    names: Mapping[str, str]
    """The file's own name for each column."""
    class_names: tuple[str, ...] | None = None
    """What the file's own metadata says that its integer labels mean."""


@dataclass(frozen=True)
class StoredText:
    """A text file as it is written, for a copy that leaves some rows out."""

    rows: Iterable[tuple[int, str]]
    """Each row's number and text."""
    opening: str = ""
    between: str = "\n"
    """What follows a row that does not end its line, if another comes after it."""
    closing: str = ""
    layout: Hashable = None
    """Equal for files whose rows can stand under one `opening`."""


def chunked(file: File, names: Mapping[str, str], records: Iterable[Record]) -> Iterator[Chunk]:
    """Gather rows that have a cell for each of `names`."""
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


def sample_of(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """As much of a set as is worth reading to word a message: its first 256 MB."""
    size = 0
    for chunk in chunks:
        yield chunk
        size += chunk.table.nbytes
        if size > 256_000_000:
            return
