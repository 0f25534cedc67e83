"""Several training sets, each repeated as asked, as one shuffled set.

The result is made in groups of at most 65,536 rows. Each group takes an even share of every set, from shards chosen at
random, and is shuffled. Training then shuffles shards from across the groups, so the order of the user's files is lost,
and no task holds more than one group.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nli_dist.data.cache import Shards, digest, write_shard
from nli_dist.data.columns import KEEP
from nli_dist.data.corpus import ID
from nli_dist.data.order import WINDOW_SHARDS
from nli_dist.data.rows import SHARD_ROWS, Rows
from nli_dist.stages.workspace import Workspace
from nli_dist.storage import Location

TRAINING_SET = "training_set"
"""The column with the position of each row's set in `data.train`, from 0."""


@dataclass(frozen=True)
class Mixture:
    """The training sets, and how many times each stands in an epoch."""

    sets: tuple[Rows, ...]
    repeats: tuple[float, ...]

    @property
    def sizes(self) -> list[int]:
        """Each set's rows in an epoch."""
        return [max(1, round(len(rows) * repeat)) for rows, repeat in zip(self.sets, self.repeats, strict=True)]

    @property
    def is_one_set(self) -> bool:
        return self.repeats == (1,)

    @property
    def fingerprint(self) -> str:
        fingerprints = [rows.fingerprint for rows in self.sets]
        return fingerprints[0] if self.is_one_set else digest(fingerprints, self.repeats)

    @property
    def label_counts(self) -> Counter[str]:
        """Before any repeat."""
        return sum((Counter(rows.label_counts) for rows in self.sets), Counter[str]())


class _Piece(NamedTuple):
    """Rows `start` to `stop` of a shard, in that shard's own seeded order."""

    set: int
    shard: int
    start: int
    stop: int


def mix(workspace: Workspace, mixture: Mixture) -> Rows:
    if mixture.is_one_set:
        return mixture.sets[0]
    seed, sets = workspace.config.data.seed, [rows.shards for rows in mixture.sets]
    # A set of very long texts has short shards, and the mixture's must be as short.
    shard_rows = min((max(shards.sizes) for shards in sets if len(shards.sizes) > 1), default=SHARD_ROWS)

    def build(folder: Location) -> dict[str, Any]:
        count = math.ceil(sum(mixture.sizes) / (WINDOW_SHARDS * shard_rows - len(sets)))
        shares = [_shares(number, sets[number], size, count, seed) for number, size in enumerate(mixture.sizes)]
        groups = [[piece for own in shares for piece in own[group]] for group in range(count)]
        totals = [sum(piece.stop - piece.start for piece in group) for group in groups]
        sizes = [[min(shard_rows, total - at) for at in range(0, total, shard_rows)] for total in totals]
        firsts = np.cumsum([0, *map(len, sizes)]).tolist()
        work = partial(
            _write_groups, sets, _schema(sets), folder, list(zip(groups, firsts, strict=False)), shard_rows, seed
        )
        labels = sum(workspace.map_shards(work, count, per_task=1), Counter[str]())
        return {"source": "mixed sets", "sizes": [size for own in sizes for size in own], "label_counts": labels}

    key = ("mix", [rows.key for rows in mixture.sets], mixture.sizes, seed)
    folder, manifest = workspace.cache.entry("rows", key, build)
    dropped = {name: sum(getattr(rows, name) for rows in mixture.sets) for name in ("unlabelled", "bad")}
    return Rows.of(folder, manifest | dropped, mixture.fingerprint)


def set_numbers(workspace: Workspace, rows: Rows) -> Shards:
    return workspace.add_columns(rows, (TRAINING_SET,), lambda: _set_numbers)


def _set_numbers(table: pa.Table) -> dict[str, Any]:
    return {TRAINING_SET: table[TRAINING_SET] if TRAINING_SET in table.column_names else np.zeros(len(table), np.int32)}


def _shares(number: int, shards: Shards, wanted: int, count: int, seed: int) -> list[list[_Piece]]:
    """`wanted` rows of one set, dealt evenly to `count` groups: whole copies, then the same share of every shard."""
    rng, sizes = np.random.default_rng([seed, number]), np.array(shards.sizes)
    copies, rest = divmod(wanted, len(shards))
    share = np.diff(np.cumsum([0, *sizes]) * rest // len(shards))
    groups: list[list[_Piece]] = [[] for _ in range(count)]
    ends, dealt, group = [wanted * (each + 1) // count for each in range(count)], 0, 0
    for taken in (*[sizes] * copies, share):
        for shard in rng.permutation(len(sizes)).tolist():
            start = 0
            while start < taken[shard]:
                while dealt == ends[group]:
                    group += 1
                stop = min(int(taken[shard]), start + ends[group] - dealt)
                groups[group].append(_Piece(number, shard, start, stop))
                dealt, start = dealt + stop - start, stop
    return groups


def _schema(sets: Sequence[Shards]) -> pa.Schema:
    """The columns that any of the sets has for training."""
    fields = {field.name: field for shards in sets for field in shards.read(0).schema}
    kept = [
        name for name in fields if name in ("premise", "hypothesis", "label", ID, "weight") or name.startswith(KEEP)
    ]
    return pa.schema([*map(fields.get, kept), (TRAINING_SET, pa.int32())])


def _write_groups(
    sets: Sequence[Shards],
    schema: pa.Schema,
    folder: Location,
    groups: Sequence[tuple[list[_Piece], int]],
    shard_rows: int,
    seed: int,
    numbers: range,
) -> Counter[str]:
    """Each group is its pieces, and the number of its first shard. Returns the count of each label."""
    labels = Counter[str]()
    for number in numbers:
        pieces, first = groups[number]
        table = pa.concat_tables(_read(sets[piece.set], piece, schema, seed) for piece in pieces)
        table = table.take(np.random.default_rng([seed, number, 0, 2]).permutation(len(table)))
        for index, start in enumerate(range(0, len(table), shard_rows), first):
            write_shard(folder, index, table.slice(start, shard_rows))
        labels.update(table["label"].to_pylist())
    return labels


def _read(shards: Shards, piece: _Piece, schema: pa.Schema, seed: int) -> pa.Table:
    order = np.random.default_rng([seed, piece.set, piece.shard, 1]).permutation(shards.sizes[piece.shard])
    table = shards.read(piece.shard).take(order[piece.start : piece.stop])
    absent = {"weight": 1, TRAINING_SET: piece.set}  # and a user's own column is JSON's null
    columns = [
        table[field.name]
        if field.name in table.column_names
        else pa.repeat(pa.scalar(absent.get(field.name, "null"), field.type), len(table))
        for field in schema
    ]
    return pa.table(columns, schema=schema)
