"""Identify a model by a digest of the files that it is loaded from, or of its commit on the Hub.

Cache keys and resumes depend on this digest, and not on the model's name. So a folder that was moved is the same model,
and one that was replaced in place is another. Files that are not loaded, such as a README, do not count.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import torch

from nli_dist.errors import InputError
from nli_dist.inference.saved import WEIGHTS, SavedExpert, check_model
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.models.adapters import Adapter
from nli_dist.models.bucket_models import on_disk, version_of
from nli_dist.models.expert_cache import WEIGHTS as LINEAR_WEIGHTS
from nli_dist.models.experts import Expert
from nli_dist.models.model_files import ADAPTER_CONFIG, CARD, CONFIG, TOKENIZER_FILES, find_file, stock_files
from nli_dist.models.pretrained import loading
from nli_dist.models.revisions import pin_key, pinned_to

_LARGE = 16 << 20
"""A file below this size is hashed every time. That is quick, and it can be written twice within one clock tick."""

_Stamp = tuple[int | None, ...]


@dataclass(frozen=True)
class ModelContent:
    """The identity of a model's files at the time when a run was planned."""

    name: str
    """The model's folder, on disk or in a bucket, or its name on the Hub."""
    digest: str
    is_saved: bool = False
    """Whether nli-dist saved the model. If false, it is a Hugging Face model."""
    commits: tuple[tuple[str, str], ...] = ()
    """The name and commit of each Hub repository that the model is read from."""
    base: str | None = None
    """The name of the base model, if the model is a LoRA adapter."""
    stamps: tuple[tuple[Location, _Stamp], ...] = field(default=(), compare=False)
    """The size and timestamps of each file, so that `check` can skip hashing when none has changed."""
    versions: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """The URI and the version of each Hugging Face folder in a bucket, which serve `check` as stamps do."""

    @staticmethod
    def of_saved(folder: Location) -> "ModelContent":
        hashes, stamps = _hash_files(folder, _saved_files(folder))
        return ModelContent(folder.uri, digest(hashes), is_saved=True, stamps=stamps)

    @staticmethod
    def of_stock(name: str, commits: Mapping[str, str], what: str = "model") -> "ModelContent":
        """Identify a Hugging Face model or adapter. A Hub repository is read at its commit in `commits`, or at `main`."""
        with loading(what, name):
            content = _of_repository(name, commits)
            with pinned_to(dict(content.commits)):
                adapter = Adapter.find(name)
            if adapter is None:
                return content
            try:
                base = _of_repository(adapter.base, commits, adapter.settings.get("revision"))
            except OSError:
                raise ValueError(adapter.missing_base()) from None
        settings = adapter.settings | {"base_model_name_or_path": None}  # so that the base model can be moved
        pins, stamps = content.commits + base.commits, content.stamps + base.stamps
        whole, versions = digest(content.digest, settings, base.digest), content.versions + base.versions
        return ModelContent(name, whole, False, pins, base.name, stamps, versions)

    def __str__(self) -> str:
        return f"{self.name}, or its base model {self.base}" if self.base else self.name

    def check(self) -> None:
        """Raise an error if the files changed after the run was planned, or if this node has a different copy of them."""
        untouched = all(_stamp(file) == stamp for file, stamp in self.stamps)
        if untouched and all(version_of(uri) == version for uri, version in self.versions):
            return
        now = self.of_saved(Location(self.name)) if self.is_saved else self.of_stock(self.name, dict(self.commits))
        if now.digest != self.digest:
            raise InputError(
                f"The files of {self} are not those that this run began with. Put them back, on every node, or choose "
                "another output_dir."
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Check the files, and pin the model's Hub repositories to their recorded commits within the block."""
        self.check()
        with pinned_to(dict(self.commits)):
            yield


@dataclass(frozen=True)
class CheckedExpert(SavedExpert):
    """A saved model that is a run's expert. Its files are checked at each use, since they may change during the run."""

    content: ModelContent

    def load(self, device: torch.device | None = None) -> Expert:
        self.content.check()
        return super().load(device)

    def files(self) -> dict[str, Location]:
        self.content.check()
        return super().files()


def check_saved(folder: Location) -> None:
    """Check a saved model as `check_model` does, but do not read a large model again if its files are untouched."""
    if _is_large(_stamp(folder / WEIGHTS)):
        _check_large(folder, tuple((file, _stamp(file)) for file in folder.children(recursive=True)))
    else:
        check_model(folder)


@lru_cache(maxsize=256)
def _check_large(folder: Location, _: tuple[tuple[Location, _Stamp], ...]) -> None:
    check_model(folder)


def _of_repository(name: str, commits: Mapping[str, str], revision: str | None = None) -> ModelContent:
    """Identify one folder or Hub repository. If it holds an adapter, the base model is not included."""
    if is_bucket_uri(name):
        return ModelContent(name, _of_repository(on_disk(name), commits).digest, versions=((name, version_of(name)),))
    if Path(name).is_dir():
        folder = Location.of(name)
        hashes, stamps = _hash_files(folder, stock_files(folder))
        settings = folder / ADAPTER_CONFIG  # the caller adds these settings to the digest
        return ModelContent(name, digest(hashes), stamps=(*stamps, (settings, _stamp(settings))))
    key = pin_key(name, revision)
    with pinned_to({name: commits.get(key, revision or "main")}):
        file = find_file(name, CONFIG) or find_file(name, ADAPTER_CONFIG)
    if file is not None:
        commit = file.parent.name  # the Hub's cache keeps a file in snapshots/COMMIT
        return ModelContent(name, digest(commit), commits=((key, commit),))
    if key in commits:
        raise InputError(
            f"This run began with the commit {commits[key]} of {name}, which is neither in the Hugging Face cache nor "
            "available on the Hub. Restore it, or choose another output_dir."
        )
    return ModelContent(name, digest(name))  # there is no such model, and loading it says why


def _saved_files(folder: Location) -> list[str]:
    expert = folder / "expert"
    of_expert = _saved_files(expert) if (expert / CARD).exists() else [LINEAR_WEIGHTS]
    return [CARD, WEIGHTS, *TOKENIZER_FILES, *(f"expert/{name}" for name in of_expert)]


def _hash_files(folder: Location, names: list[str]) -> tuple[dict[str, str], tuple[tuple[Location, _Stamp], ...]]:
    """Return the SHA-256 of each named file that exists, and the stamp of every named file."""
    stamps = {name: _stamp(folder / name) for name in names}
    hashes = {
        name: _large_sha256(folder / name, stamp) if _is_large(stamp) else (folder / name).sha256()
        for name, stamp in stamps.items()
        if stamp
    }
    return hashes, tuple((folder / name, stamp) for name, stamp in stamps.items())


@lru_cache(maxsize=1024)
def _large_sha256(file: Location, _: _Stamp) -> str:
    return file.sha256()


def _is_large(stamp: _Stamp) -> bool:
    return bool(stamp) and (stamp[0] or 0) >= _LARGE


def _stamp(file: Location) -> _Stamp:
    """Return a file's size and timestamps, or () if it is missing. A copy can keep the mtime, but never the ctime."""
    if not file.is_local:
        info = file.info()
        return (info.size, info.mtime_ns) if info.is_file else ()
    if not Path(file.path).is_file():
        return ()
    status = Path(file.path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
