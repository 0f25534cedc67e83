"""Files and folders, on a local disk or on S3."""

import hashlib
import io
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import TypeAdapter, ValidationError

from nli_dist.addresses import is_address
from nli_dist.errors import S3_CREDENTIALS, DamagedFile, InputError, check_version, first_line, refuse_secret

if TYPE_CHECKING:
    from nli_dist.io.s3 import Bucket

T = TypeVar("T")

S3 = "s3://"
PARTIAL = ".partial"
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


def s3_endpoints() -> dict[str, str]:
    """Return the environment variables that give S3's address. They hold no secret, so other machines may get them."""
    found = {name: os.environ[name] for name in _ENDPOINT_VARIABLES if name in os.environ}
    for name, address in found.items():
        refuse_secret(name, address, S3_CREDENTIALS)
    return found


def fallback_region() -> dict[str, str]:
    """Return this machine's S3 region as a variable for other machines. Their own `AWS_REGION` overrides it."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return {"AWS_DEFAULT_REGION": region} if region else {}


@dataclass(frozen=True)
class Location:
    """An absolute path or an `s3://` URI. It holds no credentials, so it can be logged and sent to other nodes."""

    uri: str

    @staticmethod
    def of(where: str | os.PathLike[str]) -> "Location":
        """Return the location of a path or URI from the user. Refuse other schemes, and URIs with credentials."""
        text = os.fspath(where)
        if text.startswith("s3:/"):  # `pathlib` turns the two slashes into one.
            refuse_secret("The s3:// URI", text, S3_CREDENTIALS)
        if text.startswith(S3):
            return Location(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"{text.split('://')[0]}:// is not supported. Use a local path or an s3:// URI.")
        if is_address(text):
            refuse_secret("The path", text, "use a local path or an s3:// URI")
        return Location(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100 (links are not resolved)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith(S3)

    @property
    def path(self) -> str:
        """Return the path as `filesystem` expects it, without `s3://`."""
        return self.uri.removeprefix(S3)

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem() if self.is_local else self._bucket.filesystem

    @property
    def _bucket(self) -> "Bucket":
        from nli_dist.io.s3 import bucket  # boto3 is slow to import, and local files do not need it.

        endpoints = s3_endpoints()
        endpoint = endpoints.get("AWS_ENDPOINT_URL_S3") or endpoints.get("AWS_ENDPOINT_URL") or None
        return bucket(self.path.partition("/")[0], endpoint)

    @property
    def _key(self) -> str:
        return self.path.partition("/")[2]

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def children(self, *, recursive: bool = False) -> list["Location"]:
        """List the folder's entries, sorted by name. With `recursive`, list only files, at any depth."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        prefix = "" if self.is_local else S3
        return [Location(prefix + path) for path in sorted(i.path for i in found if i.is_file or not recursive)]

    def open(self) -> pa.NativeFile:
        """Open the file as a seekable stream of its stored bytes."""
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        if not self.is_local:
            return self._bucket.read(self._key)
        with self.open() as file:
            return file.read()

    def sha256(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(io.BufferedReader(file, 1 << 22), "sha256").hexdigest()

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
            self._bucket.write(self._key, io.BytesIO(content))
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
                self._bucket.write(self._key, spool)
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
                    self._bucket.write(self._key, file)
                    return
                os.fsync(file.fileno())
            path.chmod(usual_mode)
            path.replace(self.path)

    def write_json(self, value: object, *, durable: bool = False) -> None:
        self.write((json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode(), durable=durable)

    def delete(self) -> None:
        """Remove the file or folder, if it exists."""
        with suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def copy_to(self, target: "Location", *, last: str | None = None) -> None:
        """Copy the folder's files. The file named `last` is copied last, so that it can mark the copy as complete."""
        names = [file.uri.removeprefix(f"{self.uri}/") for file in self.children(recursive=True)]
        for name in sorted(names, key=lambda name: name == last):
            (target / name).write((self / name).read(), durable=True)

    def move_to(self, target: "Location") -> None:
        """Move the file or folder. Files are moved one by one, because S3 cannot rename a folder."""
        for file in self.children(recursive=True) if self.is_folder() else [self]:
            moved = target.path + file.uri.removeprefix(self.uri)
            if self.is_local:
                Path(moved).parent.mkdir(parents=True, exist_ok=True)
            self.filesystem.move(file.path, moved)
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
