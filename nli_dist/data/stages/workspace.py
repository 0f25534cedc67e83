"""What a stage is given, and the usual way to write one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nli_dist.config.run_format import words_version
from nli_dist.config.schema import Config
from nli_dist.data.corpus import matrix_column
from nli_dist.data.groups import Groups
from nli_dist.data.rows import Rows
from nli_dist.data.tokens import PairTokenizer
from nli_dist.io.cache import Cache, Shards, write_shard
from nli_dist.io.storage import Location

if TYPE_CHECKING:  # so that tasks that run no model start without torch
    from nli_dist.inference.classifier import Classifier

T = TypeVar("T")

SHARDS_PER_TASK = 16

Compute = Callable[[pa.Table], Mapping[str, Any]]
"""From a shard of rows to new columns by name: each a NumPy array of `[rows]` or `[rows, width]`, or an Arrow array."""


class MapShards(Protocol):
    def __call__(self, work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = ...) -> Iterator[T]:
        """Call `work` on runs of shard numbers, anywhere in the cluster, and give its small results in order."""


def map_here(work: Callable[[range], T], shards: int, *, gpus: int = 0, per_task: int = SHARDS_PER_TASK) -> Iterator[T]:
    """The `MapShards` of the local backend: it does all the work in the calling process."""
    return (work(range(first, min(first + per_task, shards))) for first in range(0, shards, per_task))


@dataclass(frozen=True)
class Teacher:
    """A model that answers training rows. `key` stands for its answers, and `load` opens it in a task."""

    key: str
    load: Callable[[], "Classifier"]


@dataclass(frozen=True)
class Workspace:
    """A run's settings and its means. A stage knows nothing of Ray: `map_shards` and `train` stand for it."""

    config: Config
    cache: Cache
    labels: tuple[str, ...]
    tokenizer: PairTokenizer
    encoder: str
    """The `encoder` of another run that starts from the same weights as this one."""
    experts: tuple[str, ...]
    """The kinds of expert that the method trains against."""
    run_format: int
    groups: Callable[[], Groups]
    """Gives the groups of the user's training rows. Finding them takes a pass over the rows, so call it in `build`."""
    gpus: int
    """For a task that runs a model."""
    map_shards: MapShards
    train: Callable[[dict[str, Any]], None]
    """Runs a recipe to its end, as an ordinary run on one worker. Its model is then in its `output_dir`."""
    training_key: str = ""
    """Stands for the content of `encoder` and the precision of `train`. It belongs in the key of what they make."""
    teacher: Teacher | None = None
    """The model behind the column `teacher`."""
    labeller: Teacher | None = None
    """The model that labels rows that have no label."""

    @property
    def words_version(self) -> int:
        return words_version(self.run_format)

    def add_columns(
        self,
        rows: Rows,
        key: Sequence[object],
        load: Callable[[], Compute],
        *,
        gpus: int = 0,
        kind: str = "columns",
        per_task: int = SHARDS_PER_TASK,
    ) -> Shards:
        """New columns for the rows, sharded as they are, from the cache if they are there.

        `key` names the stage and holds, as JSON, all but the rows that the result depends on. `load` runs once in each
        task, and is the place to open a model.
        """

        def build(folder: Location) -> dict[str, Any]:
            work = partial(_write_columns, rows.shards, folder, load)
            return {
                "rows": rows.key,
                "n": sum(self.map_shards(work, len(rows.shards.sizes), gpus=gpus, per_task=per_task)),
            }

        return Shards(self.cache.entry(kind, (rows.key, *key), build)[0], rows.shards.sizes)


ColumnStage = Callable[[Workspace, Rows], Shards]


def _write_columns(rows: Shards, folder: Location, load: Callable[[], Compute], indices: range) -> int:
    compute = load()
    for index in indices:
        columns = {
            name: matrix_column(values) if isinstance(values, np.ndarray) and values.ndim == 2 else values
            for name, values in compute(rows.read(index)).items()
        }
        write_shard(folder, index, pa.table(columns))
    return sum(rows.sizes[index] for index in indices)
