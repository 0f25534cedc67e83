"""The `Workspace` that every data stage receives, with `add_columns`, which is the usual way to write a stage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nli_dist.config.run_format import FormatRules
from nli_dist.config.schema import Config
from nli_dist.data.corpus import matrix_column
from nli_dist.data.groups import Groups
from nli_dist.data.rows import Rows
from nli_dist.data.tokens import PairLimit, PairTokenizer
from nli_dist.io.cache import Cache, Shards, write_shard
from nli_dist.io.storage import Location

if TYPE_CHECKING:  # A task that runs no model must not import torch.
    from nli_dist.inference.classifier import Classifier

T = TypeVar("T")

SHARDS_PER_TASK = 16

Compute = Callable[[pa.Table], Mapping[str, Any]]
"""Computes new columns for a shard, by name. Each is an Arrow array, or a NumPy array of `[rows]` or `[rows, width]`."""


class MapShards(Protocol):
    def __call__(
        self, work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = ..., runs_model: bool = False
    ) -> Iterator[T]:
        """Call `work` on ranges of `per_task` shard numbers, in any process, and yield its small results in order.

        With `runs_model`, the calls go to long-lived processes that each keep their copy of `work`. A model that `work`
        holds in a `LoadOnce` is then loaded once in each process. With `gpus`, each process reserves a GPU.
        """


def map_here(
    work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = SHARDS_PER_TASK, runs_model: bool = False
) -> Iterator[T]:
    """Do all the work in the calling process. This is the `MapShards` of the local backend."""
    return (work(range(first, min(first + per_task, shards))) for first in range(0, shards, per_task))


@dataclass
class LoadOnce(Generic[T]):
    """Calls `load` the first time that it is called, and keeps the result. Unlike `functools.cache`, it can be pickled."""

    load: Callable[[], T]

    def __call__(self) -> T:
        return self._loaded

    @cached_property
    def _loaded(self) -> T:
        return self.load()


@dataclass(frozen=True)
class Teacher:
    """A model that makes predictions for training rows."""

    key: str
    """Identifies the model's predictions in cache keys."""
    load: Callable[[], "Classifier"]
    limit: PairLimit | None = None
    """The length that the model reads at once, or None if only the loaded model can measure it."""


@dataclass(frozen=True)
class Workspace:
    """A run's settings, cache and backend. A stage never uses Ray directly: it calls `map_shards` and `train`."""

    config: Config
    cache: Cache
    labels: tuple[str, ...]
    tokenizer: PairTokenizer
    encoder: str
    """The value of the setting `encoder` with which another run starts from the same weights as this one."""
    experts: tuple[str, ...]
    """The kinds of expert that the method trains against."""
    rules: FormatRules
    groups: Callable[[], Groups]
    """Returns the groups of the user's training rows. It takes a pass over the rows, so call it only on a cache miss."""
    gpus: int
    """The number of GPUs, 0 or 1, that a process reserves to run a model."""
    map_shards: MapShards
    train: Callable[[dict[str, Any]], None]
    """Trains a recipe as an ordinary run on one worker. The trained model is then in the recipe's `output_dir`."""
    training_key: str = ""
    """A digest of the encoder's content and of the precision that `train` uses. Put it in the cache key of a model."""
    teacher: Teacher | None = None
    """The model whose log-probabilities fill the column `teacher`."""
    labeller: Teacher | None = None
    """The model that labels rows that have no label."""

    @property
    def limit(self) -> PairLimit:
        return PairLimit(self.tokenizer, self.config.data.max_length)

    def exceeds(self, rows: Rows, limit: PairLimit) -> bool:
        """Return whether any of the rows is too long for the limit. The answer is cached."""

        def build(folder: Location) -> dict[str, Any]:
            work = partial(_any_too_long, rows.shards, limit)
            return {"rows": rows.key, "exceeds": any(list(self.map_shards(work, len(rows.shards.sizes))))}

        return self.cache.entry("columns", (rows.key, "exceeds", limit.key), build)[1]["exceeds"]

    def map_with_model(self, work: Callable[[range], T], shards: int) -> Iterator[T]:
        """Call `map_shards` for work that runs a model. A model is slow, so shards are handed out one at a time."""
        return self.map_shards(work, shards, gpus=self.gpus, per_task=1, runs_model=True)

    def add_columns(
        self,
        rows: Rows,
        key: Sequence[object],
        load: Callable[[], Compute],
        *,
        kind: str = "columns",
        runs_model: bool = False,
    ) -> Shards:
        """Return new columns for the rows, in shards of the same sizes. They are computed once, and then cached.

        `key` names the stage, and holds as JSON values everything except the rows that the result depends on. `load`
        returns the function that computes the columns. If it opens a neural model, set `runs_model`: it is then called
        once in each actor of a pool, on a GPU if the run has them. `kind` is the cache's subfolder for the result.
        """

        def build(folder: Location) -> dict[str, Any]:
            work = partial(_write_columns, rows.shards, folder, LoadOnce(load))
            map_shards = self.map_with_model if runs_model else self.map_shards
            return {"rows": rows.key, "n": sum(map_shards(work, len(rows.shards.sizes)))}

        return Shards(self.cache.entry(kind, (rows.key, *key), build)[0], rows.shards.sizes)


ColumnStage = Callable[[Workspace, Rows], Shards]


def without_empty(shards: Shards) -> list[int]:
    """Renumber the shards so that none is empty, and return their sizes. Files after the last one are never read."""
    kept = [index for index, size in enumerate(shards.sizes) if size]
    for new, old in enumerate(kept):
        if new != old:
            write_shard(shards.folder, new, shards.read(old))
    return [shards.sizes[index] for index in kept]


def _any_too_long(rows: Shards, limit: PairLimit, indices: range) -> bool:
    return any(limit.exceeded_by(rows.read(index, ["premise", "hypothesis"])).any() for index in indices)


def _write_columns(rows: Shards, folder: Location, load: Callable[[], Compute], indices: range) -> int:
    compute = load()
    for index in indices:
        columns = {
            name: matrix_column(values) if isinstance(values, np.ndarray) and values.ndim == 2 else values
            for name, values in compute(rows.read(index)).items()
        }
        write_shard(folder, index, pa.table(columns))
    return sum(rows.sizes[index] for index in indices)
