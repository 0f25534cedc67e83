"""A reader for Arrow's stream format, which `datasets` writes, and for its file format, also known as Feather."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from nli_dist.errors import InputError
from nli_dist.io.readers.formats import columnar, compression
from nli_dist.io.readers.formats.base import Chunk, File


def read(file: File) -> Iterator[Chunk]:
    with _open(file) as (schema, parts):
        yield from columnar.chunks(file, schema, columnar.locate(file, schema), parts)


def batches(file: File) -> Iterator[pa.RecordBatch]:
    """Yield the file's record batches with all their columns, unchanged."""
    with _open(file) as (_, parts):
        yield from parts


def is_stream(file: File) -> bool:
    with file.binary() as stream:
        return stream.read(6) != b"ARROW1"


@contextmanager
def _open(file: File) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    compression.check_gzip(file)
    streams = is_stream(file)
    with file.binary() as stream:
        start = stream.read(128)
        stream.seek(0 if streams else max(8, start.find(b"\xff" * 4)))  # The file format wraps a stream.
        with suppress(OSError, pa.ArrowException):  # The reader below reports any damage.
            compression.check_arrow(file, pa.ipc.MessageReader.open_stream(stream))
        stream.seek(0)
        reader = pa.ipc.open_stream(stream) if streams else pa.ipc.open_file(stream)
        yield reader.schema, reader if streams else map(reader.get_batch, range(reader.num_record_batches))
        if streams and file.rules.checks_for_losses and stream.read(1):
            raise InputError(
                f"{file.name} has more data after the end of its Arrow stream. "
                "If it is several files joined together, give them as separate files."
            )
