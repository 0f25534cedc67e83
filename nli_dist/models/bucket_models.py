"""Hugging Face folders in a bucket. Transformers reads only local files, so each machine keeps a copy in its cache.

A model keeps its URI as its name, since that means the same on every node. Only the calls that open its files use the
copy's path. Errors are raised as `ValueError` or `OSError`, and the caller adds the name of the model.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import filelock

from nli_dist.io.cache import digest
from nli_dist.io.local_cache import local_cache
from nli_dist.io.private_folders import create_private
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.models.model_files import files_to_copy

logger = logging.getLogger("nli_dist")

_TIMESTAMP_SECONDS = 1.0
"""A bucket may give the same timestamp to all the writes within this time."""

_Listing = dict[str, tuple[int | None, int | None]]
_listings: ContextVar[dict[str, _Listing] | None] = ContextVar("listings", default=None)


def on_disk(name: str) -> str:
    """Return the local copy of a model in a bucket, downloading it if necessary. Other names are returned as they are."""
    if not is_bucket_uri(name):
        return name
    source, listing = Location.of(name), _listing(name)
    if not listing:
        raise FileNotFoundError("it holds none of the files of a Hugging Face model.")

    def download(entry: Location) -> dict[str, Any]:
        logger.info("Downloading %s.", source)
        time.sleep(_TIMESTAMP_SECONDS)  # Any write after this has a newer timestamp, and so gets a new entry.
        for file in listing:
            (source / file).copy_to(entry / "model" / file)
        if _list(source) != listing:
            raise ValueError("its files changed while they were being downloaded. Run the command again.")
        return {"source": source.uri}

    cache, key = local_cache(), ("bucket", source.uri, listing)
    root = Path(cache.root.path)
    for folder in (root, root / "models"):
        create_private(folder)
    # A node's workers start together. The lock makes one of them download the model while the others wait.
    with filelock.FileLock(root / "models" / f".{digest(*key)}.lock", mode=0o600):
        return (cache.entry("models", key, download)[0] / "model").path


def version_of(name: str) -> str:
    """Return a digest that changes whenever a file of this model in a bucket does. It downloads no weights."""
    return digest(_listing(name))


@contextmanager
def listed_once() -> Iterator[None]:
    """List each model's folder only once within the block, which saves requests and keeps to one version of it."""
    token = _listings.set(_listings.get() or {})
    try:
        yield
    finally:
        _listings.reset(token)


def _listing(name: str) -> _Listing:
    known = _listings.get()
    if known is None:
        return _list(Location.of(name))
    if name not in known:
        known[name] = _list(Location.of(name))
    return known[name]


def _list(folder: Location) -> _Listing:
    found = {name: (folder / name).info() for name in files_to_copy(folder)}
    return {name: (info.size, info.mtime_ns) for name, info in found.items()}
