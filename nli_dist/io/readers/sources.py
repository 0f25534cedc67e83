"""Resolving the DATA that a user gives to a list of files or a table in memory."""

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

from nli_dist.config.run_format import RUN_FORMAT
from nli_dist.errors import InputError, first_line
from nli_dist.io.cache import Cache
from nli_dist.io.readers import hub, old_runs
from nli_dist.io.readers.file_selection import check_left_out, data_files, listed, unreadable_files
from nli_dist.io.readers.formats import SUFFIXES, UNSUPPORTED, split_name
from nli_dist.io.readers.formats.base import ReadingRules
from nli_dist.io.readers.memory_tables import MemoryTable
from nli_dist.io.storage import Location

if TYPE_CHECKING:
    import datasets
    import pandas as pd
    import pyarrow as pa

Data: TypeAlias = Union[
    str, os.PathLike[str], "pd.DataFrame", "datasets.Dataset", "pa.Table", Sequence[Mapping[str, Any]]
]
"""A set of pairs as a user gives it: a path, a glob, a Hub split, or a table in memory."""

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "val", "valid", "validation"], "dev"),
    "test": "test",
}
_FILES_AT_ONCE = 8
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Source:
    """The files, or the table in memory, that hold one set of pairs."""

    spec: str
    """The set as the user typed it, or a description such as "the DataFrame"."""
    name: str
    """A short name for reports."""
    files: tuple[Location, ...]
    table: MemoryTable | None = None
    """The table, if the set is in memory. There are then no files."""

    @property
    def is_scitail(self) -> bool:
        return "scitail" in self.name.lower()

    @property
    def file_names(self) -> list[str]:
        """Return the parts of the files' names that affect reading, for use in a cache key.

        A suffix chooses the format. If there are several files, warnings also mention their names.
        """
        if len(self.files) > 1:
            return [file.name for file in self.files]
        return ["".join(Path(file.name.lower()).suffixes[-2:]) for file in self.files]

    def stamps(self) -> list[tuple[int | None, int | None]]:
        """Return each file's size and modification time, which show whether it has been saved again."""
        with readable(self.spec), ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return [(info.size, info.mtime_ns) for info in pool.map(Location.info, self.files)]

    def fingerprint(self) -> str:
        """Return a hash of the content. It does not depend on the files' paths or ages."""
        if self.table:
            return self.table.fingerprint()
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            return hashlib.sha256(b"".join(pool.map(self._digest, self.files))).hexdigest()

    def _digest(self, file: Location) -> bytes:
        with readable(self.describe(file)):
            return bytes.fromhex(file.sha256())

    def describe(self, file: Location) -> str:
        """Return the name of one of the files for use in messages."""
        if is_hub(self.spec):
            return self.spec if len(self.files) == 1 else f"{self.spec} ({file.name})"
        return self.spec if Location.of(self.spec) == file else str(file)


def is_hub(spec: str) -> bool:
    """Return whether `spec` names a Hugging Face dataset. If a local path has the same name, the path is used."""
    return spec.startswith(hub.PREFIXES) and not os.path.lexists(spec)


def is_table(data: object) -> bool:
    """Return whether `data` is a DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts."""
    return MemoryTable.of(data) is not None


def as_path(data: Data, cache: Cache) -> str:
    """Return DATA as text that a recipe can hold. A table in memory is first written to the cache."""
    table = MemoryTable.of(data)
    return _spec(data) if table is None else _stored(table, cache)


def as_files(source: Source, cache: Cache) -> Source:
    """Return a source that has files. A table in memory is first written to the cache."""
    return resolve(_stored(source.table, cache)) if source.table else source


def _stored(table: MemoryTable, cache: Cache) -> str:
    name = table.kind.lower() + table.suffix

    def build(folder: Location) -> dict[str, Any]:
        with (folder / name).writer() as stream:
            table.write(stream)
        return {"source": f"the {table.kind}"}

    return str(cache.entry("rows", ("in memory", name, table.fingerprint()), build)[0] / name)


def resolve(data: Data, *, run_format: int = RUN_FORMAT) -> Source:
    """Return the source for a file, a glob, a folder, a URI in a bucket, a Hub split or a table in memory.

    `run_format` is the format of the run that reads the set.
    """
    if table := MemoryTable.of(data):
        return Source(f"the {table.kind}", table.kind.lower(), (), table)
    spec = _spec(data)
    if not spec.strip():
        raise InputError("The data's path is empty. Give a file, a folder, a glob or a Hub split such as snli:test.")
    if is_hub(spec):
        split = hub.HubSplit.parse(spec)
        return Source(spec, split.name, split.files())
    location, rules = Location.of(spec), old_runs.reading_rules(run_format)
    with readable(spec):
        if location.is_folder():
            return Source(spec, location.name, _folder(spec, location, rules))
        if location.info().is_file:
            return Source(spec, _stem(location), (location,))
        if location.exists():
            raise InputError(f"{spec} is a pipe or a device. Save the data to a file first.")
        if _WILDCARD.search(spec):
            files = _glob(spec, location, rules)
            return Source(spec, _common_name(files), files)
    hint = f" For the Hub dataset, add a split, as in {spec}:train." if spec in hub.SHORT_NAMES else ""
    raise InputError(f"{spec} does not exist.{hint}")


def find_splits(folder: str) -> tuple[str, str, dict[str, str]]:
    """Return the paths of a folder's train file, its dev file, and its test files by name."""
    location = Location.of(folder)
    with readable(folder):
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
    for file in [*saved, *files]:  # If a set is there in two formats, the first one is used.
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
def readable(spec: str) -> Iterator[None]:
    """Turn a failure to read `spec` into an `InputError`."""
    try:
        yield
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{spec} cannot be read: {first_line(error)}") from None


def folder_entries(folder: Location) -> list[Location]:
    """List a folder. Unlike `Location.children`, this includes broken links, which must be reported."""
    if not folder.is_local:
        return folder.children()
    return [folder / name for name in sorted(path.name for path in Path(folder.path).iterdir())]


def _folder(spec: str, folder: Location, rules: ReadingRules) -> tuple[Location, ...]:
    base = spec.rstrip("/")
    if (folder / "dataset_dict.json").exists():
        splits = [f"{base}/{child.name}" for child in folder.children() if child.is_folder()]
        raise InputError(f"{spec} holds several splits. Choose one: {listed(splits)}.")
    if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
        try:
            return tuple(folder / file["filename"] for file in (folder / "state.json").read_json()["_data_files"])
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{base}/state.json is damaged: it does not list the dataset's files.") from None
    children = folder_entries(folder)
    files = data_files(children) if rules.strict_file_selection else old_runs.folder_files(folder)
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
    if rules.strict_file_selection:
        check_left_out(spec, children, files, is_glob=False)
    return tuple(files)


def _glob(spec: str, pattern: Location, rules: ReadingRules) -> tuple[Location, ...]:
    if pattern.is_local:
        paths = glob.glob(str(Path(spec).expanduser()), recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        matches = [Location.of(path) for path in sorted(paths)]
    else:
        matches = _matches_in_bucket(pattern)
    if not rules.strict_file_selection and (old_choice := old_runs.glob_files(matches)):
        return tuple(old_choice)
    matches = list(dict.fromkeys(matches))  # A pattern with ** twice matches a file twice.
    files = [match for match in matches if not match.is_folder()]
    if not files:
        raise InputError(f"No file matches {spec}.")
    chosen = data_files(files) or unreadable_files(files) or files  # With no known suffix, the content decides.
    check_left_out(spec, matches, chosen, is_glob=True)
    return tuple(chosen)


def _matches_in_bucket(pattern: Location) -> list[Location]:
    root = Location(_WILDCARD.split(pattern.uri)[0].rpartition("/")[0])
    uris, depth = [file.uri for file in root.children(recursive=True)], pattern.uri.count("/")
    if "**" not in pattern.uri:  # A file that lies deeper than the pattern is replaced by its folder.
        uris = list(dict.fromkeys("/".join(uri.split("/")[: depth + 1]) for uri in uris if uri.count("/") >= depth))
    return [Location(uri) for uri in uris if fnmatchcase(uri, pattern.uri.replace("**/", "*"))]


def _stem(file: Location) -> str:
    return split_name(file.name)[0] or file.name


def _split_of(stem: str) -> str | None:
    """Return the last split that a file's name mentions, so `train_test_split_dev` is a dev file."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", stem)]
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def _common_name(files: Sequence[Location]) -> str:
    """Return the whole words that all the files' names start with, or else their folder's name."""
    stems = [_stem(file) for file in files]
    prefix = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, not paths)
    if len(set(stems)) > 1:
        prefix = re.sub(r"[-_. ]*[^-_. ]*$", "", prefix)
    return prefix or files[0].uri.rsplit("/", 2)[-2]
