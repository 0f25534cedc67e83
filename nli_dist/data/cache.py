"""The cache of prepared data. An entry is a folder named by a digest of all that went into it.

Its files are written whole and its manifest last, and two builders of an entry write the same content. So neither
a crash nor a concurrent run can leave an entry that looks finished and is not. The manifest has each file's size
and a shard has checksums, so an entry that is damaged later is noticed, and made again.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from nli_dist.errors import DamagedFile, first_line
from nli_dist.storage import Location

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
KINDS = ("rows", "tokens", "columns", "experts", "predictions", "models")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    root: Location

    @staticmethod
    def at(folder: str | None = None) -> "Cache":
        """The cache in `folder`, else in `NLI_DIST_CACHE`, else in the user's cache folder."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nli-dist"
        return Cache(Location.of(folder or os.environ.get("NLI_DIST_CACHE") or default))

    @staticmethod
    def is_named() -> bool:
        return bool(os.environ.get("NLI_DIST_CACHE"))

    def entry(
        self, kind: str, key: Sequence[object], build: Callable[[Location], dict[str, Any]]
    ) -> tuple[Location, dict[str, Any]]:
        """An entry's folder and manifest. If it is missing or damaged, `build` fills the folder and returns the manifest."""
        folder = self.root / kind / digest(FORMAT_VERSION, *key)
        if (folder / MANIFEST).exists():
            manifest = _manifest(folder)
            if manifest is not None and manifest.get("files", {}).items() <= _file_sizes(folder).items():
                return folder, manifest
            logger.warning("The cache entry %s is damaged, and is made again.", folder)
            Entry.of(kind, folder).delete()
        manifest = {"format_version": FORMAT_VERSION, **build(folder), "files": _file_sizes(folder)}
        (folder / MANIFEST).write_json(manifest)
        return folder, (folder / MANIFEST).read_json()

    def entries(self) -> list["Entry"]:
        """Only folders that are named as `entry` names them, so that a user's own files are never taken for one."""
        folders = [
            (kind, folder)
            for kind in KINDS
            if (self.root / kind).is_folder()
            for folder in (self.root / kind).children()
        ]
        return [
            Entry.of(kind, folder)
            for kind, folder in folders
            if re.fullmatch(r"[0-9a-f]{24}", folder.name) and folder.is_folder()
        ]


@dataclass(frozen=True)
class Entry:
    kind: str
    folder: Location
    size: int
    """In bytes."""
    manifest: dict[str, Any] | None
    """None if it is being built, or its builder was stopped."""

    @staticmethod
    def of(kind: str, folder: Location) -> "Entry":
        files = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True))
        return Entry(kind, folder, sum(file.size for file in files if file.is_file), _manifest(folder))

    def delete(self) -> None:
        (self.folder / MANIFEST).delete()  # first, so that a half-removed entry is not taken for a whole one
        self.folder.delete()


def _manifest(folder: Location) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, DamagedFile):
        manifest = (folder / MANIFEST).read_stored(dict[str, Any])
        return manifest if "format_version" in manifest else None
    return None


def _file_sizes(folder: Location) -> dict[str, int]:
    """An entry's files, without its manifest, and without locks and half-written files, whose names start with a dot."""
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, allow_not_found=True, recursive=True))
    own = (file for file in found if file.is_file and not file.base_name.startswith((".", MANIFEST)))
    return {file.path.removeprefix(f"{folder.path}/"): file.size for file in own}


@dataclass(frozen=True)
class Shards:
    """A table kept as numbered Parquet files."""

    folder: Location
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return sum(self.sizes)

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.read, range(len(self.sizes)))

    def read(self, index: int, columns: list[str] | None = None) -> pa.Table:
        file = _shard(self.folder, index)
        try:
            content = pa.BufferReader(file.read())
        except FileNotFoundError:
            raise DamagedFile(f"The cache has lost {file}. The same command makes it again.") from None
        try:
            return pq.ParquetFile(content, page_checksum_verification=True).read(columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            file.delete()  # so that the entry no longer matches its manifest
            raise DamagedFile(
                f"The cache's file {file} is damaged ({first_line(error)}). The same command makes it again."
            ) from None


def write_shard(folder: Location, index: int, table: pa.Table) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(table, content, compression="zstd", write_statistics=False, write_page_checksum=True)
    _shard(folder, index).write(content.getvalue())


def _shard(folder: Location, index: int) -> Location:
    return folder / f"{index:06d}.parquet"
