"""A model's identity: a digest of the files that it is loaded from, or of its commit on the Hub.

Cache keys and resumes depend on this digest, and not on the model's name. So a folder that was moved is the same model,
and one that was replaced in place is another. Files that are not loaded, such as a README, do not count.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import torch

from nli_dist.errors import InputError
from nli_dist.inference.saved import WEIGHTS, SavedExpert, check_model
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location
from nli_dist.models.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter
from nli_dist.models.expert_cache import WEIGHTS as LINEAR_WEIGHTS
from nli_dist.models.experts import Expert
from nli_dist.models.folders import CARD, CONFIG, TOKENIZER_FILES, WEIGHT_FILES, find_file
from nli_dist.models.pretrained import loading
from nli_dist.models.revisions import held_to, reference

_RARER_TOKENIZER_FILES = (
    *("bpe.codes", "byte_maps.json", "dict.txt", "emoji.json", "entity_vocab.json", "prophetnet.tokenizer"),
    *("sentencepiece.model", "tekken.json", "tiktoken.model", "word_pronunciation.json", "word_shape.json"),
)
_LARGE = 16 << 20
"""A smaller file is hashed every time. That is quick, and it could be written twice within one tick of the clock."""

_Stamp = tuple[int | None, ...]


@dataclass(frozen=True)
class ModelContent:
    """What a model held when a run was planned."""

    name: str
    """Its folder, or its name on the Hub."""
    digest: str
    is_saved: bool = False
    """Whether nli-dist saved it."""
    commits: tuple[tuple[str, str], ...] = ()
    """The name and commit of each Hub repository that it is read from."""
    base: str | None = None
    """For an adapter, its base model."""
    stamps: tuple[tuple[Location, _Stamp], ...] = field(default=(), compare=False)
    """With these, `check` need not read files that nobody has touched."""

    @staticmethod
    def of_saved(folder: Location) -> "ModelContent":
        hashes, stamps = _hash_files(folder, _saved_files(folder))
        return ModelContent(folder.uri, digest(hashes), is_saved=True, stamps=stamps)

    @staticmethod
    def of_stock(name: str, commits: Mapping[str, str], what: str = "model") -> "ModelContent":
        """A Hugging Face model or adapter. A Hub repository is read at its commit in `commits`, or else at `main`."""
        with loading(what, name):
            own = _of_repository(name, commits)
            with held_to(dict(own.commits)):
                adapter = Adapter.find(name)
            if adapter is None:
                return own
            try:
                base = _of_repository(adapter.base, commits, adapter.settings.get("revision"))
            except OSError:
                raise ValueError(adapter.missing_base()) from None
        settings = adapter.settings | {"base_model_name_or_path": None}  # the base model may move
        whole = digest(own.digest, settings, base.digest)
        return ModelContent(name, whole, False, own.commits + base.commits, base.name, own.stamps + base.stamps)

    def __str__(self) -> str:
        return f"{self.name}, or its base model {self.base}" if self.base else self.name

    def check(self) -> None:
        """Refuse a model that was replaced after the plan was made, or of which this node has another copy."""
        if all(_stamp(file) == stamp for file, stamp in self.stamps):
            return
        now = self.of_saved(Location(self.name)) if self.is_saved else self.of_stock(self.name, dict(self.commits))
        if now.digest != self.digest:
            raise InputError(
                f"The files of {self} are not those that this run began with. Put them back, on every node, or choose "
                "another output_dir."
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Within the block, the model's name stands for this content."""
        self.check()
        with held_to(dict(self.commits)):
            yield


@dataclass(frozen=True)
class CheckedExpert(SavedExpert):
    """A model that serves as a run's expert. The run reads it again at its end, when it may have been replaced."""

    content: ModelContent

    def load(self, device: torch.device | None = None) -> Expert:
        self.content.check()
        return super().load(device)

    def files(self) -> dict[str, Location]:
        self.content.check()
        return super().files()


def check_saved(folder: Location) -> None:
    """As `check_model`, but a large model is not read again while its files are untouched."""
    if _is_large(_stamp(folder / WEIGHTS)):
        _check_large(folder, tuple((file, _stamp(file)) for file in folder.children(recursive=True)))
    else:
        check_model(folder)


@lru_cache(maxsize=256)
def _check_large(folder: Location, _: tuple[tuple[Location, _Stamp], ...]) -> None:
    check_model(folder)


def _of_repository(name: str, commits: Mapping[str, str], revision: str | None = None) -> ModelContent:
    """One folder or Hub repository, without the base model that an adapter in it names."""
    if Path(name).is_dir():
        folder = Location.of(name)
        hashes, stamps = _hash_files(folder, _stock_files(Path(name)))
        settings = folder / ADAPTER_CONFIG  # the caller digests what it says
        return ModelContent(name, digest(hashes), stamps=(*stamps, (settings, _stamp(settings))))
    key = reference(name, revision)
    with held_to({name: commits.get(key, revision or "main")}):
        file = find_file(name, CONFIG) or find_file(name, ADAPTER_CONFIG)
    if file is not None:
        commit = file.parent.name  # the Hub's cache keeps a file in snapshots/COMMIT
        return ModelContent(name, digest(commit), commits=((key, commit),))
    if key in commits:
        raise InputError(
            f"This run began with the commit {commits[key]} of {name}, which is neither in the Hugging Face cache nor "
            "in reach on the Hub. Make it available, or choose another output_dir."
        )
    return ModelContent(name, digest(name))  # there is no such model, and loading it says why


def _stock_files(folder: Path) -> list[str]:
    """The files that Transformers may read. Of weights in several formats, it reads only the first that it finds."""
    names = [CONFIG, *TOKENIZER_FILES, *_RARER_TOKENIZER_FILES]
    named = []
    with suppress(OSError, ValueError, LookupError, TypeError):  # loading the model reports a damaged file
        named.append(str(json.loads((folder / CONFIG).read_bytes())["transformers_weights"]))
    for formats in ((*named, *WEIGHT_FILES), ADAPTER_WEIGHTS):
        for name in formats:
            names.append(name)  # even if it is missing, since a file that appears under that name would be read
            if (folder / name).is_file():
                names += _shards(folder / name)
                break
    return names


def _shards(weights: Path) -> list[str]:
    if weights.name.endswith(".index.json"):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return sorted(set(json.loads(weights.read_bytes())["weight_map"].values()))
    return []


def _saved_files(folder: Location) -> list[str]:
    expert = folder / "expert"
    of_expert = _saved_files(expert) if (expert / CARD).exists() else [LINEAR_WEIGHTS]
    return [CARD, WEIGHTS, *TOKENIZER_FILES, *(f"expert/{name}" for name in of_expert)]


def _hash_files(folder: Location, names: list[str]) -> tuple[dict[str, str], tuple[tuple[Location, _Stamp], ...]]:
    """The SHA-256 of each of the files that exists, and the stamps of all."""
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
    """A file's size and times, or nothing if it is missing. A copy can keep the modification time, but not the ctime."""
    if not file.is_local:
        info = file.info()
        return (info.size, info.mtime_ns) if info.is_file else ()
    if not Path(file.path).is_file():
        return ()
    status = Path(file.path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
