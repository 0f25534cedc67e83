"""A copy of a user's set, in its original format, without some rows. Other columns, spellings and bad rows are kept."""

import codecs
import gzip
import io
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.errors import InputError
from nli_dist.io.readers.formats import arrow, delimited, excel, json_rows, parquet, reader_of, split_name
from nli_dist.io.readers.formats.base import File, StoredText
from nli_dist.wording import argument

Dropped = Container[tuple[int, int]]
"""The rows to leave out. Each is the index of a file and a row number in that file."""

_TEXT: dict[object, Callable[[File], StoredText]] = {
    delimited.read: delimited.stored,
    json_rows.read_lines: json_rows.stored_lines,
    json_rows.read_array: json_rows.stored_array,
}
_COLUMNAR: dict[object, Any] = {parquet.read: parquet, arrow.read: arrow}


@dataclass(frozen=True)
class Copy:
    """Joins files of one format and layout into one file. Creating it raises `InputError` if they cannot be joined."""

    files: Sequence[File]

    def __post_init__(self) -> None:
        first, *others = self.files
        layout = _layout(first) if others else None
        if other := next((file for file in others if _layout(file) != layout), None):
            raise InputError(
                f"{first.name} and {other.name} cannot be joined in one clean file, since they are workbooks or "
                f"differ in their format or columns. Curate each by itself, with the other as {argument('--against')}."
            )

    @property
    def suffix(self) -> str:
        stem, suffix = split_name(self.files[0].location.name)
        return (suffix or PurePosixPath(stem).suffix) + (".gz" if self.files[0].is_gzipped else "")

    def write(self, stored: Any, dropped: Dropped) -> None:
        """Write the rows that are not `dropped` to the binary file `stored`, and leave that file open."""
        first = self.files[0]
        with ExitStack() as stack:
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, stored, mtime=0)) if first.is_gzipped else stored
            if reader_of(first) in _TEXT:
                self._write_text(sink, dropped)
            elif reader_of(first) in _COLUMNAR:
                self._write_columns(sink, dropped)
            else:
                excel.copy(first, sink, lambda number: (0, number) in dropped)

    def _write_text(self, sink: Any, dropped: Dropped) -> None:
        first = self.files[0]
        stored = _TEXT[reader_of(first)]
        form, before, encoding = stored(first), None, codecs.lookup(first.options.encoding).name
        with first.binary() as stream:
            if encoding == "utf-8" and stream.read(3) == codecs.BOM_UTF8:  # Excel needs the byte-order mark.
                encoding = "utf-8-sig"
        text = io.TextIOWrapper(sink, encoding, newline="")
        text.write(form.opening)
        for index, file in enumerate(self.files):
            for number, row in stored(file).rows:
                if (index, number) not in dropped:
                    if before is not None and not before.endswith(("\n", "\r")):
                        text.write(form.between)
                    text.write(before := row)
        text.write(form.closing)
        text.detach()

    def _write_columns(self, sink: Any, dropped: Dropped) -> None:
        first = self.files[0]
        kind = _COLUMNAR[reader_of(first)]
        new = pq.ParquetWriter if kind is parquet else pa.ipc.new_stream if arrow.is_stream(first) else pa.ipc.new_file
        with new(sink, _schema(first)) as writer:
            for index, file in enumerate(self.files):
                done = 0
                for batch in kind.batches(file):
                    numbers = range(done + 1, (done := done + len(batch)) + 1)
                    kept = batch.filter(pa.array([(index, number) not in dropped for number in numbers], pa.bool_()))
                    if len(kept):
                        writer.write_batch(kept)


def _schema(file: File) -> pa.Schema:
    with closing(_COLUMNAR[reader_of(file)].batches(file)) as batches:
        return next(batches).schema


def _layout(file: File) -> Hashable:
    """Return a value that is equal for files whose rows can be joined without changing their meaning."""
    read = reader_of(file)
    if read in _TEXT:
        return read, _TEXT[read](file).layout
    if read in _COLUMNAR:
        schema = _schema(file)
        return read, schema.remove_metadata(), (schema.metadata or {}).get(b"huggingface")  # It names the labels.
    return file.location
