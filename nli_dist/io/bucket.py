"""Files in a bucket on S3, Google Cloud Storage or Azure Blob Storage, over a network that may be slow or fail."""

import io
import logging
import os
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
from obstore.exceptions import BaseError
from pyarrow import fs

from nli_dist.io import bucket_file
from nli_dist.io.bucket_clients import connect
from nli_dist.io.bucket_errors import Conflict, Unsupported, translate

logger = logging.getLogger("nli_dist")

T = TypeVar("T")

PART_BYTES = 2**24
"""A file larger than this is transferred in parts of this size, several at a time."""
MAX_COPY_BYTES = 5 * 10**9
"""S3 refuses to copy a larger file by itself."""
RETRY_SECONDS, FIRST_RETRY_SECONDS = 60.0, 5.0
"""A failed request is tried again for this long. The shorter time applies until the store has answered once."""
_AT_ONCE = 8
_MAX_PARTS = 9_000  # S3 allows 10,000.
_SMALL_UPLOAD_BYTES = 2**20
_READ_ATTEMPTS = 10
_FIRST_PROCESS = os.getpid()  # This module is imported when a bucket is first used.


def bucket(scheme: str, name: str) -> "Bucket":
    """Return the bucket. It is shared by all callers for as long as the clouds' environment variables stay the same."""
    if os.getpid() != _FIRST_PROCESS:  # A fork does not copy obstore's threads, so a request would wait for ever.
        raise OSError(f"{scheme}://{name} cannot be used after a fork. Start processes with the method 'spawn'.")
    names = [variable for variable in os.environ if variable.startswith(("AWS_", "GOOGLE_", "AZURE_"))]
    return _shared(scheme, name, frozenset((variable, os.environ.get(variable)) for variable in names))


@cache
def _shared(scheme: str, name: str, environment: object) -> "Bucket":
    return Bucket(scheme, name)


class Bucket:
    """One bucket. Its methods retry after a 503 or a broken connection, and raise `OSError` if they give up.

    A key is a path without the bucket's name. A folder exists if any key begins with its path and a slash.
    """

    def __init__(self, scheme: str, name: str) -> None:
        self._scheme, self._uri = scheme, f"{scheme}://{name}"
        self._has_answered, self._has_conditions = False, True
        try:
            self._clients = connect(scheme, name)
        except BaseError as error:
            raise translate(error, self._uri) from None
        self._client = self._clients.usual

    def info(self, key: str) -> fs.FileInfo:
        meta = self._head(key) if key else None
        # An empty object may stand for a folder, as it does in an Azure account with a hierarchical namespace.
        if not (meta and meta["size"]):
            with suppress(FileNotFoundError):
                if self._request(key, lambda: next(self._client.list(key, chunk_size=1), None)) or not key:
                    return fs.FileInfo(key, fs.FileType.Directory)
        if meta is None:
            return fs.FileInfo(key, fs.FileType.NotFound)
        return fs.FileInfo(key, fs.FileType.File, size=meta["size"], mtime=meta["last_modified"])

    def entries(self, folder: str) -> list[str]:
        """Return the keys of the files and folders that are directly in a folder."""
        files, folders = self._list(folder)
        return list({*files, *folders})

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the key and size of every file under a folder."""
        sizes: dict[str, int] = {}
        with suppress(FileNotFoundError):
            listed = self._request(folder, lambda: self._client.list(folder).collect())
            sizes = {meta["path"]: meta["size"] for meta in listed}
        # obstore lists a folder's marker `a/` as an empty file `a`. Unlike a real file, it cannot be found by that name.
        folders = {folder, *(key.rpartition("/")[0] for key in sizes)}
        return {key: size for key, size in sizes.items() if size or (key not in folders and self._head(key))}

    def read(self, key: str) -> bytes:
        """Return one complete version of the file, even while it is being replaced."""
        for _ in range(_READ_ATTEMPTS - 1):
            with suppress(Conflict):
                return self._read(key)
        return self._read(key)

    def parts(self, key: str) -> Iterator[bytes]:
        """Yield the file's content in parts. This fails if a file of several parts is replaced in the meantime."""
        meta, content = self._get(key, PART_BYTES)
        if content is not None:
            yield content
            return
        # obstore cannot be called by an iterator that it is uploading, so these requests must stay in other threads.
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            coming: deque[Future[bytes]] = deque()
            for start in range(0, meta["size"], PART_BYTES):
                coming.append(pool.submit(self._range, meta, start, min(start + PART_BYTES, meta["size"])))
                if len(coming) == _AT_ONCE:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def open(self, key: str) -> pa.NativeFile:
        """Open one version of the file. A small file is fetched at once, and a large one as it is read."""
        meta, content = self._get(key, bucket_file.BLOCK_BYTES)
        if content is None:
            return pa.PythonFile(bucket_file.BucketFile(meta["size"], partial(self._range, meta)), "r")
        copy = pa.BufferOutputStream()  # Arrow's threads can free Arrow's own memory while Python exits.
        copy.write(content)
        return pa.BufferReader(copy.getvalue())

    def write(self, key: str, size: int, parts: Callable[[], Iterator[bytes]]) -> None:
        """Upload a file, which appears only when all of it has arrived. Each call of `parts` starts from its beginning."""
        client = self._client if size <= _SMALL_UPLOAD_BYTES else self._clients.patient

        def upload() -> None:
            rest = parts()
            first = next(rest, b"")  # This may send a request, which must not happen inside `put`.
            if size <= PART_BYTES:
                client.put(key, b"".join([first, *rest]), use_multipart=False)
            else:
                part_bytes = max(PART_BYTES, size // _MAX_PARTS)
                client.put(key, chain([first], rest), chunk_size=part_bytes, max_concurrency=_AT_ONCE)

        self._request(key, upload)

    def read_version(self, key: str) -> tuple[bytes, object]:
        """Return a small file's content, and its version for `write_if`."""
        meta, content = self._get(key, PART_BYTES)
        return content or b"", {name: meta[name] for name in ("e_tag", "version") if meta[name]}

    def write_if(self, key: str, content: bytes, version: object | None) -> bool:
        """Write a small file only if it is still at `version`, or is absent if that is None. Return whether it was.

        `content` must differ from whatever anyone else writes, because that is how a repeated request is recognised.
        """
        mode = (version or "create") if self._has_conditions else "overwrite"
        try:
            self._request(key, lambda: self._client.put(key, content, mode=mode))
        except Conflict:  # The write may have landed and lost its answer, and then its repetition was refused.
            with suppress(FileNotFoundError):
                return self.read(key) == content
            return False
        except Unsupported:
            if mode == "overwrite":
                raise
            logger.warning("%s has no conditional writes, so its locks are only advisory.", self._uri)
            self._has_conditions = False
            return self.write_if(key, content, version)
        return True

    def copy(self, key: str, size: int, target: str) -> None:
        """Copy a file within the bucket. If the store cannot do that by itself, the file passes through this machine."""
        # Azure may answer before its copy is complete, and obstore does not wait for it.
        if size > MAX_COPY_BYTES or self._scheme == "az":
            self.write(target, size, partial(self.parts, key))
        else:
            self._request(key, lambda: self._clients.patient.copy(key, target))

    def delete(self, key: str) -> None:
        """Delete a file, or a folder with all that is in it."""
        if not key:
            raise OSError(f"{self._uri} is a whole bucket, which is never deleted.")
        if self.info(key).is_file:
            self._delete(self._client.delete, key)
        else:
            self._delete_folder(key)

    def _delete_folder(self, key: str) -> None:
        """Go through every level, since empty folders exist too: as markers, or on some servers as real folders."""
        files, folders = self._list(key)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(partial(self._delete, self._client.delete), files))
        for folder in folders:
            self._delete_folder(folder)
        self._delete(self._clients.delete_marker or self._client.delete, key)

    def _delete(self, delete: Callable[[str], None], key: str) -> None:
        with suppress(FileNotFoundError):
            self._request(key, partial(delete, key))

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the files, and the folders, that are directly in a folder. Its own marker is left out."""
        with suppress(FileNotFoundError):
            found = self._request(folder, lambda: self._client.list_with_delimiter(folder))
            return [meta["path"] for meta in found["objects"] if meta["path"] != folder], found["common_prefixes"]
        return [], []

    def _head(self, key: str) -> Any:
        with suppress(FileNotFoundError):
            return self._request(key, lambda: self._client.head(key))
        return None

    def _get(self, key: str, most_bytes: int) -> tuple[Any, bytes | None]:
        """Return a file's metadata, and its content unless that is longer than `most_bytes`."""

        def get() -> tuple[Any, bytes | None]:
            answer = self._client.get(key)
            meta = answer.meta
            return meta, bytes(answer.bytes()) if meta["size"] <= most_bytes else None

        return self._request(key, get)

    def _range(self, meta: Any, start: int, end: int) -> bytes:
        options = {"range": (start, end), "if_match": meta["e_tag"]}
        return self._request(meta["path"], lambda: bytes(self._client.get(meta["path"], options=options).bytes()))

    def _read(self, key: str) -> bytes:
        content = io.BytesIO()
        content.writelines(self.parts(key))
        return content.getvalue()

    def _request(self, key: str, send: Callable[[], T]) -> T:
        """Call `send` until it works. obstore's own retries are brief, and do not cover an answer that is cut short."""
        deadline, pause = 0.0, 0.1
        while True:
            try:
                answer = send()
            except (BaseError, FileNotFoundError, ValueError) as error:
                if getattr(error, "errno", None):  # It comes from the file that is being uploaded.
                    raise
                failure = translate(error, f"{self._uri}/{key}")
            else:
                self._has_answered = True
                return answer
            deadline = deadline or time.monotonic() + (RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS)
            if not isinstance(failure, ConnectionError):
                self._has_answered = True
                raise failure
            if time.monotonic() > deadline:
                raise failure
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 5)
