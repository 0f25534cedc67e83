"""Recognise models on the Hub and pin them to commits, so that a run keeps reading the same files even if `main` changes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType

_pinned: ContextVar[Mapping[str, str]] = ContextVar("pinned", default=MappingProxyType({}))


@contextmanager
def pinned_to(revisions: Mapping[str, str]) -> Iterator[None]:
    """Pin each of these Hub names to its revision within the block, also where it is the base model of an adapter."""
    token = _pinned.set({**_pinned.get(), **revisions})
    try:
        yield
    finally:
        _pinned.reset(token)


def is_hub_model(name: str) -> bool:
    """Return whether a name is that of a model on the Hub. In a mistyped path, the first part is a folder that exists."""
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)) and not Path(name.split("/")[0]).exists()


def pin_key(name: str, revision: str | None) -> str:
    """Return a model's key for `pinned_to`. A base model at a `revision` that an adapter asks for is pinned separately."""
    return f"{name}@{revision}" if revision else name


def revision_of(name: str, revision: str | None = None) -> str | None:
    """Return the revision to pass to Transformers: the pinned commit, or else `revision`. None means `main`."""
    return _pinned.get().get(pin_key(name, revision), revision)
