"""Checksums that show which files in a folder nli-dist wrote, and whether anyone has edited them since.

A hidden file in the folder holds the SHA-256 of each written file. Before a file is replaced, its new checksum is
recorded next to the old one. So the file is still recognised wherever a crash or a full disk stops the command.
"""

import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nli_dist.arguments.earlier_reports import earlier_files
from nli_dist.errors import DamagedFile, InputError
from nli_dist.io.storage import Location
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

RECORD = ".nli-dist-checksums"
FORMAT_VERSION = 1


class _Record(BaseModel):
    format_version: int
    files: dict[str, list[str]]
    """This maps each file's name to the checksums of its latest content and of its previous content."""
    unverified: list[str]
    """These files were written before the folder had checksums. They look unedited, but that cannot be proved."""


@dataclass(frozen=True)
class GuardedFolder:
    """A folder in which a command replaces only the files that it wrote and that nobody has edited."""

    folder: Location

    def may_write(self, name: str) -> bool:
        file = self.folder / name
        if not file.exists():
            return True
        info = file.info()
        return info.is_file and (not info.size or file.sha256() in self._record().files.get(name, ()))

    def refusal(self, name: str) -> str:
        return f"{self.folder / name} is not from an earlier report, or was edited since, and would be written over."

    def write(self, name: str, content: bytes) -> None:
        with self.writer(name) as file:
            file.write(content)

    def write_unless_edited(self, name: str, content: bytes) -> None:
        """Write a file. If the user has edited the old one, keep that and write `NAME.new`.

        This is for results that took too long to make for the command to fail now.
        """
        if not self.may_write(name) and (self.folder / name).read() == content:
            return
        choices = (name + ".new" * number for number in count())
        self.write(free := next(filter(self.may_write, choices)), content)
        if free != name:
            logger.warning("%s may have been edited, so it is kept, and the new one is %s.", self.folder / name, free)

    @contextmanager
    def writer(self, name: str) -> Iterator[Any]:
        """Yield a binary file, which replaces `name` when the block ends without an error."""
        target = self.folder / name
        with target.writer(durable=True) as file:
            _copy_permissions(target, file)
            yield file
            file.flush()
            record, new = self._record(), Location.of(file.name).sha256()
            old = [target.sha256()] if target.info().size else []
            if old and old[0] not in record.files.get(name, ()):  # The file was edited while the command ran.
                raise InputError(f"{self.refusal(name)} Move it, or choose another {argument('--out')}.")
            if name in record.unverified:
                record.unverified.remove(name)
                if old not in ([], [new]):
                    self._back_up(name)
            record.files[name] = [new, *old]
            self._save(record)

    def _back_up(self, name: str) -> None:
        choices = (self.folder / f"{name}.bak{number or ''}" for number in count())
        backup = next(file for file in choices if not file.exists())
        with (self.folder / name).open() as source, backup.writer(durable=True) as copy:
            _copy_permissions(self.folder / name, copy)
            shutil.copyfileobj(source, copy)
        logger.warning("%s had no checksum to show whether it was edited, so it is kept as %s.", name, backup)

    def _record(self) -> _Record:
        with suppress(FileNotFoundError, NotADirectoryError, DamagedFile):
            return (self.folder / RECORD).read_stored(_Record, FORMAT_VERSION)
        recognised = earlier_files(self.folder)
        return _Record(
            format_version=FORMAT_VERSION,
            files={name: [(self.folder / name).sha256()] for name in recognised},
            unverified=[name for name, proven in recognised.items() if not proven],
        )

    def _save(self, record: _Record) -> None:
        (self.folder / RECORD).write_json(record.model_dump(), durable=True)


def _copy_permissions(old: Location, new: Any) -> None:
    """Give the open file `new` the permissions of `old`, so that a private report stays private."""
    if old.is_local and old.info().is_file:
        with suppress(PermissionError):  # Some network disks do not support permissions.
            os.fchmod(new.fileno(), stat.S_IMODE(Path(old.path).stat().st_mode))
