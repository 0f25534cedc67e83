"""Arrow's stream format, which `datasets` writes, and its file format, also known as Feather."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from nli_dist.data.formats import columnar, packed
from nli_dist.data.formats.base import Chunk, File


def read(file: File) -> Iterator[Chunk]:
    packed.check_gzip(file)
    with file.binary() as stream:
        start = stream.read(128)
        is_stream = not start.startswith(b"ARROW1")
        stream.seek(0 if is_stream else max(8, start.find(b"\xff" * 4)))  # a file holds a stream, after some padding
        with suppress(OSError, pa.ArrowException):  # the reader below says what is damaged
            packed.check_arrow(file, pa.ipc.MessageReader.open_stream(stream))
        stream.seek(0)
        reader = pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        yield from columnar.chunks(file, reader.schema, columnar.locate(file, reader.schema), batches)
