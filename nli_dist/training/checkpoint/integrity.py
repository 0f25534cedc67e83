"""Check that a checkpoint's files are still as they were written."""

import hashlib
import json
from contextlib import suppress

from nli_dist.errors import RunError
from nli_dist.io.storage import Location

_MAX_HEADER_BYTES = 100_000_000  # This is the limit of the safetensors format.


class DamagedCheckpoint(RunError):
    """A checkpoint's file is missing, cut short or changed."""


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_file(file: Location, expected: str | None) -> None:
    """Check a file against its checksum. Without one, it must be a safetensors file of the size that its header gives."""
    if not file.info().is_file:
        raise DamagedCheckpoint(f"{file} is missing.")
    if not (file.sha256() == expected if expected else _fits_its_header(file)):
        raise DamagedCheckpoint(f"{file} is damaged.")


def read_checked(file: Location, expected: str | None) -> bytes:
    """Check a file as `check_file` does and return its content, while reading it only once."""
    if not (expected and file.info().is_file):
        check_file(file, expected)
    content = file.read()
    if expected and checksum(content) != expected:
        raise DamagedCheckpoint(f"{file} is damaged.")
    return content


def _fits_its_header(file: Location) -> bool:
    with file.open() as stream, suppress(ValueError, TypeError, LookupError, AttributeError):  # The header is garbled.
        length = int.from_bytes(stream.read(8), "little")
        if length <= min(stream.size(), _MAX_HEADER_BYTES):
            header = json.loads(stream.read(length))
            ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
            return bool(8 + length + max(ends, default=0) == stream.size())
    return False
