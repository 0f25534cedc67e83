"""The file formats. Each format's module reads a file as chunks of unchecked rows."""

import zlib
from collections.abc import Callable, Iterator

import pyarrow as pa

from nli_dist.errors import InputError, first_line
from nli_dist.io.readers.formats import arrow, delimited, json_rows, parquet
from nli_dist.io.readers.formats.base import Chunk, File

SUFFIXES = (".parquet", ".pq", ".arrow", ".feather", ".jsonl", ".ndjson", ".json", ".tsv", ".csv", ".xlsx", ".txt")
UNSUPPORTED = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".pkl", ".xml", ".orc", ".avro"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".7z", ".rar"),
)


def split_name(name: str) -> tuple[str, str]:
    """Split a file name into its stem and its format's suffix, if any. `a.b.JSONL.gz` gives `a.b` and `.jsonl`."""
    if name.lower().endswith(".gz"):
        name = name[:-3]
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)], suffix


def read(file: File) -> Iterator[Chunk]:
    """Yield the file's rows in order, whatever its format."""
    try:
        if file.location.info().size == 0:
            raise InputError(f"{file.name} is empty.")
        yield from reader_of(file)(file)
    except UnicodeError:
        raise file.undecodable() from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"{file.name} cannot be read, and may be damaged or cut short: {first_line(error)}") from None


def reader_of(file: File) -> Callable[[File], Iterator[Chunk]]:
    """Return the function that reads the file's format."""
    stem, suffix = split_name(file.location.name)
    if suffix in (".parquet", ".pq"):
        return parquet.read
    if suffix in (".arrow", ".feather"):
        return arrow.read
    if suffix == ".xlsx":
        from nli_dist.io.readers.formats import excel  # A served model is installed without openpyxl.

        return excel.read
    if not suffix and stem.lower().endswith(UNSUPPORTED):
        raise InputError(
            f"{file.name}: this format is not supported. Unpack it, or save it as CSV, JSON Lines, xlsx or Parquet."
        )
    # Corpora put JSON Lines in .json and .txt files, so among text formats the content decides.
    start = file.start()
    if not start:
        raise InputError(f"{file.name} is empty.")
    if suffix not in (".csv", ".tsv"):
        if start.startswith("[") and start[1:].lstrip()[:1] in ("{", "[", "]", ""):
            return json_rows.read_array
        if start.startswith("{") or "json" in suffix:
            return json_rows.read_lines
    return delimited.read
