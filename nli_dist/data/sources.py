"""From what a user gives as DATA to the files, or the table in memory, that hold it."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from nli_dist.data import hub
from nli_dist.data.cache import Cache
from nli_dist.data.formats import SUFFIXES, split_name
from nli_dist.data.memory import MemoryTable
from nli_dist.errors import InputError, first_line
from nli_dist.storage import Location

if TYPE_CHECKING:
    import datasets
    import pandas as pd
    import pyarrow as pa

Data: TypeAlias = Union[
    str, os.PathLike[str], "pd.DataFrame", "datasets.Dataset", "pa.Table", Sequence[Mapping[str, Any]]
]
"""A set of pairs: where it is, or a table in memory."""

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "val", "valid", "validation"], "dev"),
    "test": "test",
}
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e|dataset_infos?)\b", re.IGNORECASE)
_FILES_AT_ONCE = 8
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Source:
    """One set of pairs."""

    spec: str
    """As the user typed it, or words such as "the DataFrame"."""
    name: str
    """A short name for reports."""
    files: tuple[Location, ...]
    table: MemoryTable | None = None
    """In place of files."""

    @property
    def is_scitail(self) -> bool:
        return "scitail" in self.name.lower()

    def fingerprint(self) -> str:
        """A digest of the content, whatever its path or age."""
        if self.table:
            return self.table.fingerprint()
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return hashlib.sha256(b"".join(pool.map(self._digest, self.files))).hexdigest()

    def _digest(self, file: Location) -> bytes:
        content = hashlib.sha256()
        with _readable(self.describe(file)), file.open() as stream:
            while block := stream.read(1 << 22):
                content.update(block)
        return content.digest()

    def describe(self, file: Location) -> str:
        """What a message calls one of the files."""
        if is_hub(self.spec):
            return self.spec if len(self.files) == 1 else f"{self.spec} ({file.name})"
        return self.spec if Location.of(self.spec) == file else str(file)


def is_hub(spec: str) -> bool:
    """Whether `spec` names a Hugging Face dataset. A local path of the same name wins."""
    return spec.startswith(hub.PREFIXES) and not os.path.lexists(spec)


def is_table(data: object) -> bool:
    """Whether `data` is a table in memory: a DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts."""
    return MemoryTable.of(data) is not None


def as_path(data: Data, cache: Cache) -> str:
    """DATA as text that a recipe can hold. A table in memory is written to the cache, once for each content."""
    table = MemoryTable.of(data)
    return _spec(data) if table is None else _stored(table, cache)


def as_files(source: Source, cache: Cache) -> Source:
    """The source itself, or for a table in memory, its file in the cache."""
    return resolve(_stored(source.table, cache)) if source.table else source


def _stored(table: MemoryTable, cache: Cache) -> str:
    name = table.kind.lower() + table.suffix

    def build(folder: Location) -> dict[str, Any]:
        with (folder / name).writer() as stream:
            table.write(stream)
        return {"source": f"the {table.kind}"}

    return str(cache.entry("rows", ("in memory", name, table.fingerprint()), build)[0] / name)


def resolve(data: Data) -> Source:
    """Find the files of a file, glob, folder, `s3://` URI or Hub split, or take a table in memory."""
    if table := MemoryTable.of(data):
        return Source(f"the {table.kind}", table.kind.lower(), (), table)
    spec = _spec(data)
    if not spec.strip():
        raise InputError("The data's path is empty. Give a file, a folder, a glob or a Hub split such as snli:test.")
    if is_hub(spec):
        split = hub.HubSplit.parse(spec)
        return Source(spec, split.name, split.files())
    location = Location.of(spec)
    with _readable(spec):
        if location.is_folder():
            return Source(spec, location.name, _folder(spec, location))
        if location.info().is_file:
            return Source(spec, _stem(location), (location,))
        if location.exists():
            raise InputError(f"{spec} is a pipe or a device. Save the data to a file first.")
        if _WILDCARD.search(spec):
            files = _glob(spec, location)
            return Source(spec, _common_name(files), files)
    hint = f" For the Hub dataset, add a split, as in {spec}:train." if spec in hub.SHORT_NAMES else ""
    raise InputError(f"{spec} does not exist.{hint}")


def find_splits(folder: str) -> tuple[str, str, dict[str, str]]:
    """A folder's train file, its dev file, and its test files by name."""
    location = Location.of(folder)
    with _readable(folder):
        if not location.is_folder():
            raise InputError(f"{folder} is not a folder. Give one with train, dev and test files.")
        children = location.children()
        saved = [child for child in children if child.is_folder() and (child / "state.json").exists()]
        files = sorted(_data_files(children), key=lambda file: SUFFIXES.index(split_name(file.name)[1]))
    found: dict[str | None, dict[str, str]] = {"train": {}, "dev": {}, "test": {}, None: {}}
    for file in [*saved, *files]:  # of one set in two formats, the first is taken
        found[_split_of(_stem(file))].setdefault(_stem(file), f"{folder.rstrip('/')}/{file.name}")
    for split in ("train", "dev", "test"):
        if not found[split]:
            raise InputError(f"{folder} has no file with '{split}' in its name; it needs train, dev and test files.")
        if split != "test" and len(found[split]) > 1:
            raise InputError(f"{folder} has several {split} files ({_listed(list(found[split]))}); it needs one.")
    stems = sorted(found["test"])
    names = [re.split("test", stem, flags=re.IGNORECASE)[-1].strip("_-. ") or "test" for stem in stems]
    if len(set(names)) < len(names):
        names = stems
    (train,), (dev,) = found["train"].values(), found["dev"].values()
    return train, dev, {name: found["test"][stem] for name, stem in zip(names, stems, strict=True)}


def _spec(data: object) -> str:
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    kind = type(data).__name__
    if kind == "DatasetDict" and isinstance(data, Mapping):
        raise InputError(
            f"The DatasetDict holds several splits. Choose one: {_listed([f'data[{n!r}]' for n in data])}."
        )
    if isinstance(data, list | tuple):
        if not data:
            raise InputError("The list has no rows.")
        kind = f"{kind} of {type(data[0]).__name__}"
    else:
        kind = f"{type(data).__module__.partition('.')[0]}.{kind}".removeprefix("builtins.")
    raise InputError(
        f"The data cannot be of the type {kind}. Give a path, a pandas DataFrame, a datasets.Dataset, an Arrow table "
        "or a list with a dict for each row."
    )


@contextmanager
def _readable(spec: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"{spec} cannot be read: {first_line(error)}") from None


def _folder(spec: str, folder: Location) -> tuple[Location, ...]:
    base = spec.rstrip("/")
    if (folder / "dataset_dict.json").exists():
        splits = [f"{base}/{child.name}" for child in folder.children() if child.is_folder()]
        raise InputError(f"{spec} holds several splits. Choose one: {_listed(splits)}.")
    if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
        try:
            return tuple(folder / file["filename"] for file in (folder / "state.json").read_json()["_data_files"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{base}/state.json is damaged: it does not list the dataset's files.") from None
    files = _data_files(folder.children())
    if not files:
        deeper = _data_files(folder.children(recursive=True))
        hint = f" Its subfolders have some, such as {deeper[0]}." if deeper else ""
        raise InputError(f"{spec} has no data files ({', '.join(SUFFIXES)}).{hint}")
    stems = [_stem(file) for file in files]
    mixed = len({_split_of(stem) for stem in stems} - {None}) > 1
    if mixed or len(set(stems)) < len(stems):
        raise InputError(
            f"{spec} holds {'different splits' if mixed else 'a set in several formats'}: "
            f"{_listed([file.name for file in files])}. "
            f"Choose one file, as in {base}/{files[0].name}, or merge several with a glob, as in '{base}/*'."
        )
    return tuple(files)


def _glob(spec: str, pattern: Location) -> tuple[Location, ...]:
    if pattern.is_local:
        paths = glob.glob(str(Path(spec).expanduser()), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        matches = [Location.of(path) for path in sorted(paths) if Path(path).is_file()]
    else:
        root = Location(_WILDCARD.split(pattern.uri)[0].rpartition("/")[0])
        matches = [
            file
            for file in root.children(recursive=True)
            if fnmatchcase(file.uri, pattern.uri.replace("**/", "*"))
            and ("**" in spec or file.uri.count("/") == pattern.uri.count("/"))
        ]
    if not matches:
        raise InputError(f"No file matches {spec}.")
    return tuple(_data_files(matches) or matches)


def _data_files(files: Sequence[Location]) -> list[Location]:
    return [f for f in files if split_name(f.name)[1] and not _NOT_DATA.match(f.name) and not f.is_folder()]


def _stem(file: Location) -> str:
    return split_name(file.name)[0] or file.name


def _split_of(stem: str) -> str | None:
    """The split that a file's name ends up naming: `train_test_split_dev` is a dev file."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", stem)]
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def _common_name(files: Sequence[Location]) -> str:
    """The whole words that the files' names start with, or else their folder's name."""
    stems = [_stem(file) for file in files]
    prefix = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, not paths)
    if len(set(stems)) > 1:
        prefix = re.sub(r"[-_. ]*[^-_. ]*$", "", prefix)
    return prefix or files[0].uri.rsplit("/", 2)[-2]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
