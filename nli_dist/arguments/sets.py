"""The DATA arguments of a command, each with the settings for reading it."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, TypeVar, cast

from nli_dist.addresses import is_address
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import Rows, load_rows
from nli_dist.errors import InputError, refuse_secret
from nli_dist.io.cache import Cache, command_scope, use_temporary_cache
from nli_dist.io.readers.sources import Data, Source, is_hub, is_table, resolve
from nli_dist.labels import align
from nli_dist.models.expert_cache import WEIGHTS, fit_expert
from nli_dist.models.experts import Expert, LinearExpert

Reading = Mapping[str, Any] | None
OneSet = Data | Mapping[str, Any]
"""One set is data, or a mapping with the data under `path` and reading settings for that set alone."""
Sets = OneSet | Iterable[OneSet] | Mapping[str, OneSet]
Function = TypeVar("Function", bound=Callable[..., Any])

_TABLE_NAME = "data"
_READING_HELP = """
Sets:
    A set is a file, a folder, a glob, a URI in a bucket or a Hub split. It may also be a pandas DataFrame, a
    `datasets.Dataset`, an Arrow table or a list of dicts. Several sets are a list, or a mapping from names to sets.
    `reading` is a mapping that says how to read every set:

    - `columns`: the names of the `premise`, `hypothesis`, `label` and `id` columns, if they are not the usual ones.
      It may also name `group`, a column whose equal values mark the rows that belong together.
    - `labels`: a list of what the labels 0, 1, 2... mean, or a mapping that renames labels: `{"SUPPORTS": "entailment"}`.
    - `header`: False if a file's first line is data. Its columns are then named "1", "2", "3"...
    - `encoding`: the encoding of text files, if it is not UTF-8.
    - `skip_bad_rows`: True to skip and count the rows that cannot be used. Otherwise they are an error.

    To give one set different settings, pass `{"path": SET, "columns": {...}}` in its place.
"""


def takes_sets(function: Function) -> Function:
    """Decorate a public function that takes sets.

    This adds the description of sets and of `reading` to its docstring. It also removes everything that the function
    cached from a table in memory, when the function returns or raises an error.
    """
    function.__doc__ = f"{inspect.getdoc(function)}\n{_READING_HELP}"
    return cast(Function, command_scope()(function))


@dataclass(frozen=True)
class InputSet:
    source: Source
    options: ReadOptions
    stamps: list[tuple[int | None, int | None]]
    """These are the size and the modification time of each of the set's files when the command started."""

    @staticmethod
    def of(data: OneSet, reading: Reading, *, ids: bool = True) -> "InputSet":
        """Parse one set. Its settings override those in `reading` key by key, and its columns one by one.

        Pass `ids=False` if no row of the set is written out. It then does not need the id column that `reading` names.
        """
        settings = dict(data) if isinstance(data, Mapping) else {"path": data}
        if "path" not in settings:
            raise InputError("A set that is a mapping needs the key `path`. For a dict of columns, give a DataFrame.")
        if isinstance(settings["path"], str) and is_hub(settings["path"]) and is_address(settings["path"]):
            refuse_secret("The data's address", settings["path"], "set HF_TOKEN")
        source = resolve(settings.pop("path"))
        if source.table:
            use_temporary_cache()
        shared = ReadOptions.parse(reading or {})
        options = ReadOptions.parse(settings).over(shared if ids else shared.without("id")).without("weight")
        return InputSet(source, options, source.stamps())

    @property
    def cache(self) -> Cache:
        """The cache for what is computed from this set alone. For a table in memory, it is a temporary one."""
        return Cache.at() if self.source.table else Cache.lasting()

    def check_unchanged(self, rows: Rows | None = None) -> None:
        """Raise an error if the set's files have changed since the command started. With `rows`, also compare the content."""
        if self.source.stamps() != self.stamps or (rows is not None and self.source.fingerprint() != rows.fingerprint):
            raise InputError(f"{self.source.spec} changed while it was being read. Run the command again.")

    def load(
        self,
        allowed: Collection[str] | None = None,
        slices: Sequence[str] = (),
        keep: Sequence[str] = (),
        *,
        every_row: bool = False,
    ) -> Rows:
        """Read the set into the cache, and check its rows. `allowed` lists the labels that it may have."""
        self.check_unchanged()
        return load_rows(
            self.source, self.options, self.cache, slices=slices, allowed=allowed, keep=keep, every_row=every_row
        )


def named_sets(data: Sets, reading: Reading, *, ids: bool = True) -> dict[str, InputSet]:
    """Return the sets by name. A name is the mapping's key, the NAME in `NAME=DATA`, the file's name, or `data` for a
    table."""
    sets: dict[str, InputSet] = {}
    if isinstance(data, Mapping) and not is_one_set(data):
        sets = {name: InputSet.of(each, reading, ids=ids) for name, each in data.items()}
    else:
        for each in _as_list(data):
            name, rest = split_set_name(each)
            parsed = InputSet.of(rest, reading, ids=ids)
            short, full = (
                (parsed.source.name, parsed.source.spec) if parsed.source.files else (_TABLE_NAME, _TABLE_NAME)
            )
            names = chain([name or short, each if name else full], (f"{name or full}-{n}" for n in count(2)))
            sets[next(name for name in names if name not in sets)] = parsed
    return sets


def is_one_set(data: Mapping[str, Any]) -> bool:
    """Return whether a mapping is one set with settings (which may be mistyped), and not several sets with one named
    `path`."""
    return "path" in data and any(
        key in ReadOptions.model_fields
        or isinstance(value, bool)
        or (isinstance(value, Mapping) and "path" not in value)
        for key, value in data.items()
    )


def _as_list(data: Any) -> list[Any]:
    """Return a list of sets. A list of dicts counts as one set, whose rows are the dicts."""
    if is_table(data) or isinstance(data, str | os.PathLike | Mapping) or not isinstance(data, Iterable):
        return [data]
    items = list(data)
    return [items] if is_table(items) else items


def split_set_name(data: Any) -> tuple[str | None, Any]:
    """Split `NAME=DATA` into its two parts. Anything else, such as an existing path, has the name None."""
    if isinstance(data, str) and not os.path.lexists(data):
        name, equals, rest = data.partition("=")
        if equals and name.replace("-", "_").isidentifier():
            return name, rest
    return None, data


def expert_set(data: OneSet | None, reading: Reading) -> InputSet | None:
    return None if data is None else InputSet.of(data, reading, ids=False)


def fit_hypothesis_expert(training: InputSet, labels: Sequence[str]) -> Expert:
    """Fit the `hypothesis` expert on a training set, with the labels in the order of `labels`."""
    rows = training.load(labels)
    if align(labels, rows.label_counts).labels != tuple(labels):
        raise InputError(f"The expert's training set must have the labels {', '.join(labels)}.")
    folder = fit_expert("hypothesis", rows, labels, 0, training.cache)
    return LinearExpert.from_bytes("hypothesis", (folder / WEIGHTS).read())
