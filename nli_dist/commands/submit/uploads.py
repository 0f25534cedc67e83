"""Copies of a job's local inputs, in a place that the cluster can read.

An upload is a folder that is named by a digest of its files' names and contents, so each input is sent only once. Its
record, `DIGEST.json`, lies beside it and lists the files that have arrived. A job starts only if all of them have.
"""

import hashlib
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from nli_dist.errors import DamagedFile, InputError
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
_LARGE_BYTES = 16_000_000
"""The record is written after each file of this size, so that an interrupted upload does not send that file again."""
_FILES_AT_ONCE = 8

Files = Mapping[str, Location | bytes]
"""The source or the content of each file, by its path within the upload."""
_Stamp = tuple[int, int | None]


class _Record(BaseModel):
    format_version: int = FORMAT_VERSION
    sizes: dict[str, int] = {}
    """The size of each file that has arrived."""
    complete: bool = False


@dataclass(frozen=True)
class Upload:
    name: str
    """The input as the user named it."""
    folder: Location
    files: Files
    stamps: Mapping[str, _Stamp]
    """The size and the modification time that each file had before it was hashed."""

    @staticmethod
    def of(name: str, files: Files, store: Location) -> "Upload":
        """Hash the files, and return their upload into `store`. This does not contact the store."""
        stamps = {path: _stamp(file) for path, file in files.items()}
        hashes = {
            path: hashlib.sha256(file).hexdigest() if isinstance(file, bytes) else file.sha256()
            for path, file in files.items()
        }
        return Upload(name, store / digest(FORMAT_VERSION, hashes), files, stamps)

    def __str__(self) -> str:
        megabytes = sum(size for size, _ in self.stamps.values()) / 1e6
        return f"{self.name} ({counted(len(self.files), 'file')}, {megabytes:,.1f} MB) to {self.folder}"

    def send(self) -> None:
        """Copy the files that have not arrived yet."""
        record = _read_record(self.folder)
        if record.complete:
            logger.info("%s is in %s already.", self.name, self.folder)
            return
        logger.info("Uploading %s.", self)
        for path in [path for path in self.files if path not in record.sizes]:
            file, target = self.files[path], self.folder / path
            if isinstance(file, bytes):
                target.write(file, durable=True)
            else:
                file.copy_to(target)
            if _stamp(file) != self.stamps[path]:  # The copy may not be the content that the folder is named after.
                target.delete()
                raise InputError(f"{file!s} changed while it was being uploaded. Run the command again.")
            record.sizes[path] = self.stamps[path][0]
            if record.sizes[path] >= _LARGE_BYTES:
                _record_file(self.folder).write_json(record.model_dump(), durable=True)
        record.complete = True
        _record_file(self.folder).write_json(record.model_dump(), durable=True)


def check_complete(folder: Location) -> None:
    """Raise an error unless all of an upload's files are in its folder."""
    if not _read_record(folder).complete:
        raise InputError(
            f"The job's input {folder} is missing or incomplete on the cluster. Submit the job again, without "
            "--dry-run, to upload it."
        )


def _read_record(folder: Location) -> _Record:
    """Return an upload's record without the files that have since been lost, for example to a bucket's expiry rule."""
    record = _Record()
    with suppress(FileNotFoundError, DamagedFile):
        record = _record_file(folder).read_stored(_Record, FORMAT_VERSION)
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        found = dict(zip(record.sizes, pool.map(lambda path: (folder / path).info().size, record.sizes), strict=True))
    sizes = {path: size for path, size in record.sizes.items() if found[path] == size}
    return _Record(sizes=sizes, complete=record.complete and sizes == record.sizes)


def _record_file(folder: Location) -> Location:
    return Location(f"{folder}.json")


def _stamp(file: Location | bytes) -> _Stamp:
    if isinstance(file, bytes):
        return len(file), None
    info = file.info()
    return info.size, info.mtime_ns
