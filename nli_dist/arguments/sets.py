"""The sets that a command is given, each with the settings that it is read by."""

import copy
import inspect
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import TYPE_CHECKING, Any, TypeVar, cast

from nli_dist.addresses import is_address
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import Rows, load_rows
from nli_dist.data.samples import sample_texts
from nli_dist.errors import InputError, refuse_secret
from nli_dist.evaluation.scored import Scored
from nli_dist.io.cache import Cache, command_scope, use_temporary_cache
from nli_dist.io.readers.sources import Data, Source, is_hub, is_table, resolve
from nli_dist.labels import align
from nli_dist.models.expert_cache import WEIGHTS, fit_expert
from nli_dist.models.experts import Expert, LinearExpert
from nli_dist.progress import OnProgress, Progress
from nli_dist.text.words import NOT_ENGLISH, looks_english

if TYPE_CHECKING:  # an audit needs no torch
    from nli_dist.inference.classifier import Classifier

logger = logging.getLogger("nli_dist")

Reading = Mapping[str, Any] | None
OneSet = Data | Mapping[str, Any]
"""Data, or a mapping with the data as `path` and its own reading settings."""
Sets = OneSet | Iterable[OneSet] | Mapping[str, OneSet]
Function = TypeVar("Function", bound=Callable[..., Any])

_TABLE = "data"
_READING_HELP = """
A set is a file, a folder, a glob, an `s3://` URI or a Hub split; or a pandas DataFrame, a `datasets.Dataset`, an Arrow
table or a list of dicts. `reading` says how to read every set:

- `columns`: the names of the `premise`, `hypothesis`, `label` and `id` columns, where they are not the usual ones.
  It may also name `group`: the column whose equal values mark rows that belong together.
- `labels`: a list of what the labels 0, 1, 2... mean, or a mapping that renames labels: `{"SUPPORTS": "entailment"}`.
- `header`: False if a file's first line is data. Its columns are then named "1", "2", "3"...
- `encoding`: that of text files, if not UTF-8.
- `skip_bad_rows`: True to skip and count the rows that cannot be used, which are otherwise an error.

In place of a set, `{"path": SET, "columns": {...}}` gives it any of these settings for itself alone.
"""


def documents_reading(function: Function) -> Function:
    """Mark a public function that takes sets.

    Its docstring gains what a set may be, and the keys of `reading`. And all that it caches from a table in memory is
    removed when it returns or raises.
    """
    function.__doc__ = f"{inspect.getdoc(function)}\n{_READING_HELP}"
    return cast(Function, command_scope()(function))


@dataclass(frozen=True)
class GivenSet:
    source: Source
    options: ReadOptions
    stamps: list[tuple[int | None, int | None]]
    """The size and time of each of its files when the command began."""

    @staticmethod
    def of(data: OneSet, reading: Reading, *, ids: bool = True) -> "GivenSet":
        """The set's own settings override `reading` key by key, and its columns role by role.

        Without `ids`, no row of the set is written out, so it need not have the id column that `reading` names.
        """
        own = dict(data) if isinstance(data, Mapping) else {"path": data}
        if "path" not in own:
            raise InputError("A set that is a mapping needs the key `path`. For a dict of columns, give a DataFrame.")
        if isinstance(own["path"], str) and is_hub(own["path"]) and is_address(own["path"]):
            refuse_secret("The data's address", own["path"], "set HF_TOKEN")
        source = resolve(own.pop("path"))
        if source.table:
            use_temporary_cache()
        shared = ReadOptions.parse(reading or {})
        options = ReadOptions.parse(own).over(shared if ids else shared.without("id")).without("weight")
        return GivenSet(source, options, source.stamps())

    @property
    def cache(self) -> Cache:
        """Where to keep what is made from this set alone."""
        return Cache.at() if self.source.table else Cache.lasting()

    def check_unchanged(self, rows: Rows | None = None) -> None:
        """Refuse a set that was saved again since the command began. With the `rows` read from it, compare its content too."""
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
        self.check_unchanged()
        return load_rows(
            self.source, self.options, self.cache, slices=slices, allowed=allowed, keep=keep, every_row=every_row
        )


def named_sets(data: Sets, reading: Reading, *, ids: bool = True, required: bool = True) -> dict[str, GivenSet]:
    """A set is named by its key, by `NAME=DATA`, or else after its file. A table is named `data`."""
    sets: dict[str, GivenSet] = {}
    if isinstance(data, Mapping) and not _has_own_settings(data):
        sets = {name: GivenSet.of(each, reading, ids=ids) for name, each in data.items()}
    else:
        for each in _listed(data):
            name, rest = _split_name(each)
            given = GivenSet.of(rest, reading, ids=ids)
            short, whole = (given.source.name, given.source.spec) if given.source.files else (_TABLE, _TABLE)
            names = chain([name or short, each if name else whole], (f"{name or whole}-{n}" for n in count(2)))
            sets[next(name for name in names if name not in sets)] = given
    if required and not sets:
        raise InputError("Name at least one set to score.")
    return sets


def _has_own_settings(data: Mapping[str, Any]) -> bool:
    """Whether this is one set with settings, perhaps mistyped, rather than several of which one is named `path`."""
    return "path" in data and any(
        key in ReadOptions.model_fields
        or isinstance(value, bool)
        or (isinstance(value, Mapping) and "path" not in value)
        for key, value in data.items()
    )


def _listed(data: Any) -> list[Any]:
    """A list of dicts is one set of rows."""
    if is_table(data) or isinstance(data, str | os.PathLike | Mapping) or not isinstance(data, Iterable):
        return [data]
    items = list(data)
    return [items] if is_table(items) else items


def _split_name(data: Any) -> tuple[str | None, Any]:
    if isinstance(data, str) and not os.path.lexists(data):
        name, equals, rest = data.partition("=")
        if equals and name.replace("-", "_").isidentifier():
            return name, rest
    return None, data


def expert_set(data: OneSet | None, reading: Reading) -> GivenSet | None:
    return None if data is None else GivenSet.of(data, reading, ids=False)


def sources_of(*sets: GivenSet | None) -> list[Source]:
    return [each.source for each in sets if each is not None]


def expert_from(training: GivenSet, labels: Sequence[str]) -> Expert:
    """The `hypothesis` expert of a training set, over a model's labels."""
    rows = training.load(labels)
    if align(labels, rows.label_counts).labels != tuple(labels):
        raise InputError(f"The expert's training set must have the labels {', '.join(labels)}.")
    return LinearExpert.from_bytes(
        "hypothesis", (fit_expert("hypothesis", rows, labels, 0, training.cache) / WEIGHTS).read()
    )


def share_expert(models: Sequence["Classifier"], training: GivenSet | None) -> "Classifier | None":
    """A model whose expert decides the hard subset for all: that of the training set, or else the first that there is.

    A model keeps its own expert, so its predictions stay the same. One that has none borrows the training set's.
    """
    if training is None:
        return next((model for model in models if model.expert is not None), None)
    deciding = copy.copy(models[0])
    deciding.expert = expert_from(training, deciding.labels)
    for model in models:
        model.expert = model.expert or expert_from(training, model.labels)
    return deciding


def warn_of_language(name: str, rows: Rows, models: Mapping[str, "Classifier"]) -> list[str]:
    """Warn if a model's tokenizer does not know much of a set, or the set is not English. Gives the second as a note."""
    premises, hypotheses = sample_texts(rows)
    for key, model in models.items():
        model.warn_of_unknown(name if len(models) == 1 else f"{name}, for {key}", premises, hypotheses)
    notes = [] if looks_english(premises + hypotheses) else [f"{name}: {NOT_ENGLISH}"]
    for note in notes:
        logger.warning("%s", note)
    return notes


def with_progress(stream: Iterable[Scored], activity: str, rows: Rows, on_progress: OnProgress) -> Iterator[Scored]:
    done = 0
    on_progress(Progress(activity, done, len(rows)))
    for scored in stream:
        yield scored
        on_progress(Progress(activity, done := done + len(scored.table), len(rows)))
