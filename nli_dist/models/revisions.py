"""Which commit of a model on the Hub is read. A run holds each such model to one commit, even if `main` moves on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_held: ContextVar[Mapping[str, str]] = ContextVar("held", default=MappingProxyType({}))


@contextmanager
def held_to(revisions: Mapping[str, str]) -> Iterator[None]:
    """Within the block, each of these Hub names is read at its revision, also where it is an adapter's base model."""
    token = _held.set({**_held.get(), **revisions})
    try:
        yield
    finally:
        _held.reset(token)


def reference(name: str, revision: str | None) -> str:
    """What `held_to` calls a model. An adapter may ask for a `revision` of its base model, which is held on its own."""
    return f"{name}@{revision}" if revision else name


def revision_of(name: str, revision: str | None = None) -> str | None:
    """The revision to give Transformers: the commit that the model is held to, or else `revision`. None is `main`."""
    return _held.get().get(reference(name, revision), revision)
