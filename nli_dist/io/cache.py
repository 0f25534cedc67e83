"""The cache of prepared data.

An entry is a folder that is named by a digest of all its inputs. Each file is written atomically, and the manifest is
written last. Two processes that build the same entry write the same content. So neither a crash nor a concurrent run
can leave an unfinished entry that looks finished. The manifest lists each file's size and shards have checksums, so an
entry that is damaged later is noticed and built again.

Entries hold the user's texts, so on a local disk only their owner can read them.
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

from nli_dist.errors import DamagedFile, first_line
from nli_dist.io import private_folders
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
KINDS = ("rows", "tokens", "columns", "experts", "predictions", "models")
_ENTRY_NAME = re.compile(r"[0-9a-f]{24}")


def default_folder() -> Path:
    """Return the cache's folder if the user names none."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nli-dist"


def digest(*parts: object) -> str:
    """Return a short hash of values that can be written as JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Cache:
    """A cache folder, on a local disk or in a bucket. It has one subfolder for each kind of entry."""

    root: Location

    @staticmethod
    def at(folder: str | None = None) -> "Cache":
        """Return the cache that the running command should use.

        This is the persistent cache, unless no folder is named and the command has called `use_temporary_cache`.
        """
        command = _command.get()
        return command.temporary if command and command.temporary and not folder else Cache.lasting(folder)

    @staticmethod
    def lasting(folder: str | None = None) -> "Cache":
        """Return the persistent cache: in `folder`, else in `NLI_DIST_CACHE`, else in the user's cache folder.

        If another user already has a cache in that folder, this user gets a subfolder of it.
        """
        default = default_folder()
        root = Location.of(folder or os.environ.get("NLI_DIST_CACHE") or default)
        if not root.is_local or not os.access(root.path, os.R_OK | os.X_OK) or not root.is_folder():
            return Cache(root)
        path, user_folder = Path(root.path), f"user-{os.geteuid()}"
        if root == Location.of(default):
            private_folders.make_private(path)
        kinds = [path / kind for kind in KINDS if (path / kind).is_dir()]
        for kind in kinds:
            _make_entries_private(kind)
        private_folders.remove_abandoned(path)
        if root.name != user_folder and ((path / user_folder).is_dir() or not all(map(private_folders.is_mine, kinds))):
            return Cache.lasting(str(root / user_folder))
        return Cache(root)

    @staticmethod
    def is_named() -> bool:
        """Return whether the user has chosen a cache folder with `NLI_DIST_CACHE`."""
        return bool(os.environ.get("NLI_DIST_CACHE"))

    def entry(
        self, kind: str, key: Sequence[object], build: Callable[[Location], dict[str, Any]]
    ) -> tuple[Location, dict[str, Any]]:
        """Return an entry's folder and manifest, and build the entry first if it is missing or damaged.

        `key` must hold everything that the content depends on. `build` fills the folder and returns the manifest.
        """
        folder = self.root / kind / digest(FORMAT_VERSION, *key)
        if (folder / MANIFEST).exists():
            manifest = _manifest(folder)
            if manifest is not None and manifest.get("files", {}).items() <= _file_sizes(folder).items():
                return folder, manifest
            logger.warning("The cache entry %s is damaged, so it is being rebuilt.", folder)
            Entry.of(kind, folder).delete()
        with _private(folder):
            manifest = {"format_version": FORMAT_VERSION, **build(folder), "files": _file_sizes(folder)}
            (folder / MANIFEST).write_json(manifest)
        return folder, (folder / MANIFEST).read_json()

    @contextmanager
    def temporary(self) -> Iterator["Cache"]:
        """Yield an empty cache that is removed after the block. It lies inside this one, so a cluster's nodes can see
        it."""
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
        """List the entries. Only folders with a digest as their name count, so a user's files are never taken for one."""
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
    """The temporary cache of the running command, if it has one, and the stack that removes it."""

    cleanup: ExitStack = field(default_factory=ExitStack)
    temporary: Cache | None = None


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def command_scope() -> Iterator[None]:
    """Wrap one command. If it calls `use_temporary_cache`, that cache is removed when the block ends."""
    token = _command.set(command := _Command())
    try:
        with command.cleanup:
            yield
    finally:
        _command.reset(token)


def use_temporary_cache() -> None:
    """Make `Cache.at()` return a temporary cache until the running command ends."""
    command = _command.get()
    if command and not command.temporary:
        command.temporary = command.cleanup.enter_context(Cache.lasting().temporary())


@contextmanager
def _private(entry: Location) -> Iterator[None]:
    """Make an entry's folder private before the block writes in it, and make its files private afterwards."""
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
    """Make private the entries that release 0.1 left readable by others. A user's other files are not changed."""
    if private_folders.is_private(kind) or not os.access(kind, os.R_OK | os.X_OK):
        return
    children = list(kind.iterdir())
    entries = [child for child in children if _ENTRY_NAME.fullmatch(child.name) and not child.is_symlink()]
    for entry in entries:
        with suppress(FileNotFoundError):  # A concurrent command has removed it.
            if not private_folders.is_private(entry):
                private_folders.make_all_private(entry)
    if entries == children:
        private_folders.make_private(kind)


@dataclass(frozen=True)
class Entry:
    """One entry of the cache, as the `cache` command lists it."""

    kind: str
    folder: Location
    size: int
    """The total size of its files, in bytes."""
    manifest: dict[str, Any] | None
    """The manifest, or None if the entry is still being built or its builder was stopped."""

    @staticmethod
    def of(kind: str, folder: Location) -> "Entry":
        return Entry(kind, folder, sum(folder.sizes().values()), _manifest(folder))

    def delete(self) -> None:
        (self.folder / MANIFEST).delete()  # This goes first, so that a half-removed entry never looks complete.
        self.folder.delete()


def _manifest(folder: Location) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, DamagedFile):
        manifest = (folder / MANIFEST).read_stored(dict[str, Any])
        return manifest if "format_version" in manifest else None
    return None


def _file_sizes(folder: Location) -> dict[str, int]:
    """Return the size of each of an entry's files, except the manifest, locks and half-written files."""
    sizes = folder.sizes()
    return {name: size for name, size in sizes.items() if not (folder / name).name.startswith((".", MANIFEST))}


@dataclass(frozen=True)
class Shards:
    """A table that is stored as numbered Parquet files in one folder."""

    folder: Location
    sizes: tuple[int, ...]
    """The number of rows in each shard."""

    def __len__(self) -> int:
        return sum(self.sizes)

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.read, range(len(self.sizes)))

    def read(self, index: int, columns: list[str] | None = None) -> pa.Table:
        file = _shard(self.folder, index)
        try:
            content = pa.BufferReader(file.read())
        except FileNotFoundError:
            raise DamagedFile(f"{file} is missing from the cache. Run the command again to rebuild it.") from None
        try:
            return pq.ParquetFile(content, page_checksum_verification=True).read(columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            file.delete()  # The entry then no longer matches its manifest, and will be built again.
            raise DamagedFile(
                f"The cache's file {file} is damaged ({first_line(error)}). Run the command again to rebuild it."
            ) from None


def write_shard(folder: Location, index: int, table: pa.Table) -> None:
    content = pa.BufferOutputStream()
    pq.write_table(table, content, compression="zstd", write_statistics=False, write_page_checksum=True)
    _shard(folder, index).write(content.getvalue())


def _shard(folder: Location, index: int) -> Location:
    return folder / f"{index:06d}.parquet"
