"""Whether a checkpoint's file is still as it was written."""

import hashlib
import json
from contextlib import suppress

from nli_dist.errors import RunError
from nli_dist.io.storage import Location

PIECE_BYTES = 1 << 23
_LONGEST_HEADER = 100_000_000  # the limit of the safetensors format


class DamagedCheckpoint(RunError):
    """A checkpoint's file is missing, cut short or changed."""


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_checksum(file: Location) -> str:
    """`checksum` of a file's content, with little of it in memory at a time."""
    digest = hashlib.sha256()
    with file.open() as stream:
        while piece := stream.read(PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()


def check_file(file: Location, expected: str | None) -> None:
    """Without a checksum to expect, the file must be safetensors, and is checked against the size in its header."""
    if not file.info().is_file:
        raise DamagedCheckpoint(f"{file} is missing.")
    if not (file_checksum(file) == expected if expected else _fits_its_header(file)):
        raise DamagedCheckpoint(f"{file} is damaged.")


def read_checked(file: Location, expected: str | None) -> bytes:
    """The content of a file that would pass `check_file`, read only once."""
    if not (expected and file.info().is_file):
        check_file(file, expected)
    content = file.read()
    if expected and checksum(content) != expected:
        raise DamagedCheckpoint(f"{file} is damaged.")
    return content


def _fits_its_header(file: Location) -> bool:
    with file.open() as stream, suppress(ValueError, TypeError, LookupError, AttributeError):  # a header of garbage
        length = int.from_bytes(stream.read(8), "little")
        if length <= min(stream.size(), _LONGEST_HEADER):
            header = json.loads(stream.read(length))
            ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
            return bool(8 + length + max(ends, default=0) == stream.size())
    return False
