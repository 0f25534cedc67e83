"""From what a user gives as DATA to the files, or the table in memory, that hold it."""

import glob
import hashlib
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from nli_dist.errors import InputError, first_line
from nli_dist.io.cache import Cache
from nli_dist.io.readers import hub
from nli_dist.io.readers.file_selection import as_released, check_rest, data_files, listed, unreadable_files
from nli_dist.io.readers.formats import SUFFIXES, UNSUPPORTED, split_name
from nli_dist.io.readers.formats.base import RUN_FORMAT
from nli_dist.io.readers.memory_tables import MemoryTable
from nli_dist.io.storage import Location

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

    @property
    def file_names(self) -> list[str]:
        """What of the files' names bears on reading them: a suffix chooses the format, and notices name one of several."""
        if len(self.files) > 1:
            return [file.name for file in self.files]
        return ["".join(Path(file.name.lower()).suffixes[-2:]) for file in self.files]

    def stamps(self) -> list[tuple[int | None, int | None]]:
        """Each file's size and time, which show that it was saved again."""
        with _readable(self.spec), ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return [(info.size, info.mtime_ns) for info in pool.map(Location.info, self.files)]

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


def resolve(data: Data, *, run_format: int = RUN_FORMAT) -> Source:
    """Find the files of a file, glob, folder, `s3://` URI or Hub split, or take a table in memory.

    `run_format` is that of the run whose set this is.
    """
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
            return Source(spec, location.name, _folder(spec, location, run_format))
        if location.info().is_file:
            return Source(spec, _stem(location), (location,))
        if location.exists():
            raise InputError(f"{spec} is a pipe or a device. Save the data to a file first.")
        if _WILDCARD.search(spec):
            files = _glob(spec, location, run_format)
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
        files = sorted(data_files(children), key=lambda file: SUFFIXES.index(split_name(file.name)[1]))
    for child in children:
        is_unpacked = any(child.name.startswith(f"{_stem(file)}.") for file in files)
        if child.name.lower().endswith(UNSUPPORTED) and _split_of(child.name) and not is_unpacked:
            raise InputError(f"{folder} has {child.name}, whose format is not supported. Unpack it, or move it away.")
    found: dict[str | None, dict[str, str]] = {"train": {}, "dev": {}, "test": {}, None: {}}
    for file in [*saved, *files]:  # of one set in two formats, the first is taken
        found[_split_of(_stem(file))].setdefault(_stem(file), f"{folder.rstrip('/')}/{file.name}")
    for split in ("train", "dev", "test"):
        if not found[split]:
            raise InputError(f"{folder} has no file with '{split}' in its name; it needs train, dev and test files.")
        if split != "test" and len(found[split]) > 1:
            raise InputError(f"{folder} has several {split} files ({listed(list(found[split]))}); it needs one.")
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
        raise InputError(f"The DatasetDict holds several splits. Choose one: {listed([f'data[{n!r}]' for n in data])}.")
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
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{spec} cannot be read: {first_line(error)}") from None


def _folder(spec: str, folder: Location, run_format: int) -> tuple[Location, ...]:
    base = spec.rstrip("/")
    if (folder / "dataset_dict.json").exists():
        splits = [f"{base}/{child.name}" for child in folder.children() if child.is_folder()]
        raise InputError(f"{spec} holds several splits. Choose one: {listed(splits)}.")
    if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
        try:
            return tuple(folder / file["filename"] for file in (folder / "state.json").read_json()["_data_files"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{base}/state.json is damaged: it does not list the dataset's files.") from None
    children = folder.children()
    if folder.is_local and run_format > 2:  # where `children` leaves out broken links
        children = [folder / name for name in sorted(path.name for path in Path(folder.path).iterdir())]
    files = data_files(children) if run_format > 2 else as_released(children)
    if not files:
        deeper, others = data_files(folder.children(recursive=True)), unreadable_files(children)
        hint = f" Its subfolders have some, such as {deeper[0]}." if deeper else ""
        hint += f" It has {listed([file.name for file in others])}." if others else ""
        raise InputError(f"{spec} has no data files ({', '.join(SUFFIXES)}).{hint}")
    stems = [_stem(file) for file in files]
    mixed = len({_split_of(stem) for stem in stems} - {None}) > 1
    if mixed or len(set(stems)) < len(stems):
        raise InputError(
            f"{spec} holds {'different splits' if mixed else 'a set in several formats'}: "
            f"{listed([file.name for file in files])}. "
            f"Choose one file, as in {base}/{files[0].name}, or merge several with a glob, as in '{base}/*'."
        )
    if run_format > 2:
        check_rest(spec, children, files, is_glob=False)
    return tuple(files)


def _glob(spec: str, pattern: Location, run_format: int) -> tuple[Location, ...]:
    if pattern.is_local:
        paths = glob.glob(str(Path(spec).expanduser()), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        matches = [Location.of(path) for path in sorted(paths) if run_format > 2 or Path(path).is_file()]
    else:
        matches = _matches_on_s3(pattern, with_folders=run_format > 2)
    if run_format > 2:
        matches = list(dict.fromkeys(matches))  # a pattern with ** twice matches a file twice
    files = [match for match in matches if not match.is_folder()]
    if not files:
        raise InputError(f"No file matches {spec}.")
    if run_format < 3:
        return tuple(as_released(files) or files)
    chosen = data_files(files) or unreadable_files(files) or files  # without a known suffix, the content decides
    check_rest(spec, matches, chosen, is_glob=True)
    return tuple(chosen)


def _matches_on_s3(pattern: Location, *, with_folders: bool) -> list[Location]:
    root = Location(_WILDCARD.split(pattern.uri)[0].rpartition("/")[0])
    uris, depth = [file.uri for file in root.children(recursive=True)], pattern.uri.count("/")
    if "**" not in pattern.uri:  # what lies deeper stands for its folder
        kept = (uri for uri in uris if with_folders or uri.count("/") == depth)
        uris = list(dict.fromkeys("/".join(uri.split("/")[: depth + 1]) for uri in kept if uri.count("/") >= depth))
    return [Location(uri) for uri in uris if fnmatchcase(uri, pattern.uri.replace("**/", "*"))]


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
