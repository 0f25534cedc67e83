"""Files and folders, on a local disk or in a bucket on S3, Google Cloud Storage or Azure Blob Storage."""

import hashlib
import io
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import TypeAdapter, ValidationError

from nli_dist.addresses import STORAGE_ENDPOINTS, is_address, storage_scheme
from nli_dist.errors import CREDENTIALS, DamagedFile, InputError, check_version, first_line, refuse_secret

if TYPE_CHECKING:
    from nli_dist.io.bucket import Bucket

T = TypeVar("T")

PARTIAL = ".partial"
_PREFIXES = tuple(f"{scheme}://" for scheme in STORAGE_ENDPOINTS)
_CHOICES = "a local path, or an s3://, gs:// or az:// URI"
_DISK = fs.LocalFileSystem()
_READ_BYTES = 2**22


def is_bucket_uri(text: str) -> bool:
    """Return whether a text is an `s3://`, `gs://` or `az://` URI."""
    return text.startswith(_PREFIXES)


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URI in a bucket. It holds no credentials, so it can be logged and sent to other nodes."""

    uri: str

    @staticmethod
    def of(where: str | os.PathLike[str]) -> "Location":
        """Return the location of a path or URI from the user. Refuse other schemes, and URIs with credentials."""
        text = os.fspath(where)
        if scheme := storage_scheme(text):
            refuse_secret(f"The {scheme}:// URI", text, CREDENTIALS[scheme])
        if is_bucket_uri(text):
            if {"", ".", ".."} & set(text.partition("://")[2].rstrip("/").split("/")):
                raise InputError(f"{text} is not valid: write {scheme}://BUCKET/PATH, with no empty, . or .. part.")
            return Location(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"{text.split('://')[0]}:// is not supported. Use {_CHOICES}.")
        if is_address(text):
            refuse_secret("The path", text, f"use {_CHOICES}")
        return Location(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100 (links are not resolved)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return not is_bucket_uri(self.uri)

    @property
    def scheme(self) -> str:
        """Return `s3`, `gs` or `az`, or an empty text for a local path."""
        return "" if self.is_local else self.uri.partition("://")[0]

    @property
    def path(self) -> str:
        """Return the local path, or the URI without its scheme."""
        return self.uri if self.is_local else self.uri.partition("://")[2]

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]

    @property
    def bucket(self) -> "Location":
        """Return the location of the bucket or container that holds this one, such as `gs://b`."""
        if self.is_local:
            raise ValueError(f"{self} is not in a bucket.")
        return Location(f"{self.scheme}://{self.path.partition('/')[0]}")

    @property
    def _store(self) -> "Bucket":
        from nli_dist.io.bucket import bucket  # Local files do not need the clouds' libraries.

        return bucket(self.scheme, self.bucket.path)

    @property
    def _key(self) -> str:
        return self.path.partition("/")[2]

    def info(self) -> fs.FileInfo:
        return _DISK.get_file_info(self.path) if self.is_local else self._store.info(self._key)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def children(self, *, recursive: bool = False) -> list["Location"]:
        """List the folder's entries, sorted by name. With `recursive`, list only files, at any depth."""
        if recursive:
            return [self / name for name in self.sizes()]
        if not self.is_local:
            return [self.bucket / key for key in sorted(self._store.entries(self._key))]
        found = _DISK.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [Location(path) for path in sorted(entry.path for entry in found)]

    def sizes(self) -> dict[str, int]:
        """Return the size of every file in the folder, at any depth, by its path from there. The paths are sorted."""
        if self.is_local:
            found = _DISK.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
            root, sizes = self.path, {file.path: file.size for file in found if file.is_file}
        else:
            root, sizes = self._key, self._store.sizes(self._key)
        return {path.removeprefix(root).lstrip("/"): sizes[path] for path in sorted(sizes)}

    def open(self) -> pa.NativeFile:
        """Open the file as a seekable stream of its stored bytes. Close it before the process ends."""
        return _DISK.open_input_file(self.path) if self.is_local else self._store.open(self._key)

    def read(self) -> bytes:
        if not self.is_local:
            return self._store.read(self._key)
        with self.open() as file:
            return file.read()

    def _parts(self) -> Iterator[bytes]:
        """Yield the file's content, a few megabytes at a time."""
        if not self.is_local:
            yield from self._store.parts(self._key)
            return
        with self.open() as file:
            yield from _parts_of(file)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for part in self._parts():
            digest.update(part)
        return digest.hexdigest()

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except (ValueError, RecursionError) as error:
            raise DamagedFile(f"{self} is damaged: {first_line(error)}") from None

    def read_stored(self, kind: type[T], newest_version: int | None = None) -> T:
        """Read a JSON file that nli-dist wrote. Validate it as `kind`, and refuse a `format_version` that is too new."""
        stored = self.read_json()
        if newest_version and isinstance(stored, dict) and "format_version" in stored:
            check_version(stored["format_version"], newest_version, str(self))
        try:
            return TypeAdapter(kind).validate_python(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            raise DamagedFile(f"{self} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None

    def write(self, content: bytes | pa.Buffer, *, durable: bool = False) -> None:
        """Replace the file atomically, so that a reader sees either the old content or the new.

        With `durable`, wait until the file is on the disk, so that it survives a power cut.
        """
        if not self.is_local:
            self._upload(io.BytesIO(content))
            return
        with self.writer(durable=durable) as file:
            file.write(content)

    @contextmanager
    def writer(self, *, durable: bool = False) -> Iterator[Any]:
        """Yield a binary file to write to. It replaces this file atomically when the block ends."""
        if not self.is_local:
            with tempfile.NamedTemporaryFile() as spool:  # It is opened again, as the caller may close its copy.
                with Path(spool.name).open("wb") as file:
                    yield file
                self._upload(spool)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
        try:
            with aside.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a temporary path, whose file replaces this one atomically and durably when the block ends.

        This is for libraries that can write only to a path. Any other files that they leave beside it are removed.
        """
        parent = Path(self.path).parent if self.is_local else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, f".{self.name}.", parent) as folder:
            path = Path(folder) / f".{self.name}"
            path.touch()
            usual_mode = path.stat().st_mode
            yield path
            with path.open("rb") as file:
                if not self.is_local:
                    self._upload(file)
                    return
                os.fsync(file.fileno())
            path.chmod(usual_mode)
            path.replace(self.path)

    def _upload(self, file: IO[bytes]) -> None:
        self._store.write(self._key, file.seek(0, io.SEEK_END), partial(_parts_of, file))

    def read_version(self) -> tuple[bytes, object]:
        """Return the content of a small file in a bucket, and its version for `write_if`."""
        return self._store.read_version(self._key)

    def write_if(self, content: bytes, version: object | None) -> bool:
        """Write unique content to a file in a bucket if it is still at `version`, and return whether it was.

        With no version, the file must not exist.
        """
        return self._store.write_if(self._key, content, version)

    def write_json(self, value: object, *, durable: bool = False) -> None:
        self.write((json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(), durable=durable)

    def delete(self) -> None:
        """Remove the file or folder, if it exists."""
        if not self.is_local:
            self._store.delete(self._key)
            return
        with suppress(FileNotFoundError):
            if self.is_folder():
                _DISK.delete_dir(self.path)
            else:
                _DISK.delete_file(self.path)

    def copy_to(self, target: "Location", *, last: str | None = None) -> None:
        """Copy the file, or the folder's files, to `target`, without holding a large file in memory.

        The file named `last` is copied last, so that it can mark the copy as complete.
        """
        if (info := self.info()).is_file:
            self._copy_file(target, info.size)
            return
        for name, size in sorted(self.sizes().items(), key=lambda file: file[0] == last):
            (self / name)._copy_file(target / name, size)

    def _copy_file(self, target: "Location", size: int) -> None:
        if target.is_local:
            with target.writer(durable=True) as file:
                file.writelines(self._parts())
        elif not self.is_local and self.bucket == target.bucket:
            self._store.copy(self._key, size, target._key)
        else:
            target._store.write(target._key, size, self._parts)

    def move_to(self, target: "Location") -> None:
        """Move the file or folder. A bucket cannot rename, so there the files are copied and then deleted."""
        if self.is_local and target.is_local:
            for file in self.children(recursive=True) if self.is_folder() else [self]:
                moved = target.path + file.uri.removeprefix(self.uri)
                Path(moved).parent.mkdir(parents=True, exist_ok=True)
                _DISK.move(file.path, moved)
        else:
            self.copy_to(target)
        self.delete()

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Yield the folder as a local path. A remote folder is downloaded, and the copy is removed after the block."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            self.copy_to(Location(folder))
            yield Path(folder)


def _parts_of(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _READ_BYTES), b"")
