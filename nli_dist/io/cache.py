"""The cache of prepared data. An entry is a folder named by a digest of all that went into it.

Its files are written whole and its manifest last, and two builders of an entry write the same content. So neither
a crash nor a concurrent run can leave an entry that looks finished and is not. The manifest has each file's size
and a shard has checksums, so an entry that is damaged later is noticed, and made again.

Entries hold the users' texts, so on a local disk only their owner can read them.
"""

import hashlib
import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from nli_dist.errors import DamagedFile, first_line
from nli_dist.io import private_folders
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
KINDS = ("rows", "tokens", "columns", "experts", "predictions", "models")
_ENTRY_NAME = re.compile(r"[0-9a-f]{24}")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    root: Location

    @staticmethod
    def at(folder: str | None = None) -> "Cache":
        """The cache to use now: `lasting(folder)`, or the temporary one of a command that reads a table in memory."""
        command = _command.get()
        return command.temporary if command and command.temporary and not folder else Cache.lasting(folder)

    @staticmethod
    def lasting(folder: str | None = None) -> "Cache":
        """The cache in `folder`, else in `NLI_DIST_CACHE`, else in the user's cache folder.

        Where another user has a cache in that folder already, this user's is a subfolder of it.
        """
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nli-dist"
        root = Location.of(folder or os.environ.get("NLI_DIST_CACHE") or default)
        if not root.is_local or not os.access(root.path, os.R_OK | os.X_OK) or not root.is_folder():
            return Cache(root)
        path, own = Path(root.path), f"user-{os.geteuid()}"
        if root == Location.of(default):
            private_folders.make_private(path)
        kinds = [path / kind for kind in KINDS if (path / kind).is_dir()]
        for kind in kinds:
            _make_entries_private(kind)
        private_folders.remove_abandoned(path)
        if root.name != own and ((path / own).is_dir() or not all(map(private_folders.is_mine, kinds))):
            return Cache.lasting(str(root / own))
        return Cache(root)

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
        with _private(folder):
            manifest = {"format_version": FORMAT_VERSION, **build(folder), "files": _file_sizes(folder)}
            (folder / MANIFEST).write_json(manifest)
        return folder, (folder / MANIFEST).read_json()

    @contextmanager
    def temporary(self) -> Iterator["Cache"]:
        """An empty cache that is removed after the block. It lies inside this one, which a cluster's nodes can see."""
        if self.root.is_local:
            private_folders.create_private(Path(self.root.path))
            with private_folders.temporary_folder(Path(self.root.path)) as folder:
                yield Cache(Location.of(folder))
            return
        root = self.root / f"{private_folders.TEMPORARY}{uuid.uuid4().hex}"
        try:
            yield Cache(root)
        finally:
            root.delete()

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
            if _ENTRY_NAME.fullmatch(folder.name) and folder.is_folder()
        ]


@dataclass
class _Command:
    cleanup: ExitStack = field(default_factory=ExitStack)
    temporary: Cache | None = None


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def command_scope() -> Iterator[None]:
    """The length of one command. If it calls `use_temporary_cache`, that cache is removed when the block ends."""
    token = _command.set(command := _Command())
    try:
        with command.cleanup:
            yield
    finally:
        _command.reset(token)


def use_temporary_cache() -> None:
    """From now until the end of the running command, `Cache.at()` is a cache of which nothing will be left."""
    command = _command.get()
    if command and not command.temporary:
        command.temporary = command.cleanup.enter_context(Cache.lasting().temporary())


@contextmanager
def _private(entry: Location) -> Iterator[None]:
    """The entry's folder is private before anything is written in it, and its files are once they are written."""
    if not entry.is_local:
        yield
        return
    path = Path(entry.path)
    for folder in (path.parent.parent, path.parent, path):
        private_folders.create_private(folder)
    try:
        yield
    finally:
        private_folders.make_all_private(path)


def _make_entries_private(kind: Path) -> None:
    """Close a kind's folder that others can read, as release 0.1 left it. A user's own files in it are not changed."""
    if private_folders.is_private(kind) or not os.access(kind, os.R_OK | os.X_OK):
        return
    children = list(kind.iterdir())
    entries = [child for child in children if _ENTRY_NAME.fullmatch(child.name) and not child.is_symlink()]
    for entry in entries:
        with suppress(FileNotFoundError):  # a concurrent command has removed it
            if not private_folders.is_private(entry):
                private_folders.make_all_private(entry)
    if entries == children:
        private_folders.make_private(kind)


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
