"""The stage that combines the training sets, each repeated as the recipe asks, into one shuffled set.

The result is made in blocks of about 65,536 rows. Each block takes an even share of every set, from all parts of its
files, and is then shuffled. Training also shuffles shards across blocks. So the order of the user's files is lost,
though no task holds more than one block. A single set that is small enough for training to shuffle whole is not mixed.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, cycle, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import ID
from nli_dist.data.groups import Groups
from nli_dist.data.rows import SHARD_ROWS, Rows
from nli_dist.data.sampler import WINDOW_SHARDS
from nli_dist.data.stages import old_mixture
from nli_dist.data.stages.workspace import Workspace
from nli_dist.io.cache import Shards, digest, write_shard
from nli_dist.io.readers.columns import GROUP, KEEP
from nli_dist.io.storage import Location

TRAINING_SET = "training_set"
"""The column with the position of each row's set in `data.train`, from 0."""
_PIECES_PER_SHARD = 8
"""Each shard is split among this many blocks. More would mix a sorted file better, but each costs a read of the shard."""


@dataclass(frozen=True)
class Mixture:
    """The training sets, and how many times each is repeated in an epoch."""

    sets: tuple[Rows, ...]
    repeats: tuple[float, ...]

    @property
    def sizes(self) -> list[int]:
        """Return the number of rows that each set contributes to an epoch."""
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
        """Count each label over all the sets, ignoring their repeats."""
        return sum((Counter(rows.label_counts) for rows in self.sets), Counter[str]())

    @cached_property
    def groups(self) -> Groups:
        return Groups.of(self.sets)


class _Piece(NamedTuple):
    """The rows from `start` to `stop` of a shard, after that shard has been shuffled with a fixed seed."""

    set: int
    shard: int
    start: int
    stop: int


def mix(workspace: Workspace, mixture: Mixture) -> Rows:
    """Return the mixture as one set, and build it in the cache first if necessary."""
    seed, sets = workspace.config.data.seed, [rows.shards for rows in mixture.sets]
    evenly = workspace.rules.mixes_evenly
    if mixture.is_one_set and (len(sets[0].sizes) <= WINDOW_SHARDS or not evenly):
        return mixture.sets[0]
    assign = _assign_evenly if evenly else old_mixture.assign_whole_shards
    # A set of very long texts has short shards, and the mixture's must be as short.
    shard_rows = min((max(shards.sizes) for shards in sets if len(shards.sizes) > 1), default=SHARD_ROWS)

    def build(folder: Location) -> dict[str, Any]:
        count = math.ceil(sum(mixture.sizes) / (WINDOW_SHARDS * shard_rows - len(sets)))
        blocks: list[list[_Piece]] = [[] for _ in range(count)]
        for number, size in enumerate(mixture.sizes):
            shares = assign(_rows_taken(sets[number], size), count, np.random.default_rng([seed, number]))
            for block, share in zip(blocks, shares, strict=True):
                block += [_Piece(number, *piece) for piece in share]
        totals = [sum(piece.stop - piece.start for piece in block) for block in blocks]
        sizes = [[min(shard_rows, total - at) for at in range(0, total, shard_rows)] for total in totals]
        firsts = np.cumsum([0, *map(len, sizes)]).tolist()
        work = partial(
            _write_blocks, sets, _schema(sets), folder, list(zip(blocks, firsts, strict=False)), shard_rows, seed
        )
        labels = sum(workspace.map_shards(work, count, per_task=1), Counter[str]())
        return {"source": "mixed sets", "sizes": [*chain.from_iterable(sizes)], "label_counts": labels}

    key = ("mix", [rows.key for rows in mixture.sets], mixture.sizes, seed, evenly)
    folder, manifest = workspace.cache.entry("rows", key, build)
    dropped = {name: sum(getattr(rows, name) for rows in mixture.sets) for name in ("unlabelled", "bad")}
    return Rows.of(folder, manifest | dropped, mixture.fingerprint)


def set_numbers(workspace: Workspace, rows: Rows) -> Shards:
    """Add the column `TRAINING_SET`."""
    return workspace.add_columns(rows, (TRAINING_SET,), lambda: _set_numbers)


def _set_numbers(table: pa.Table) -> dict[str, Any]:
    return {TRAINING_SET: table[TRAINING_SET] if TRAINING_SET in table.column_names else np.zeros(len(table), np.int32)}


def _rows_taken(shards: Shards, wanted: int) -> list[np.ndarray]:
    """Return how many rows to take from each shard, for each copy of the set. The last copy is a partial one."""
    sizes = np.array(shards.sizes)
    copies, rest = divmod(wanted, len(shards))
    return [*[sizes] * copies, np.diff(np.cumsum([0, *sizes]) * rest // len(shards))]


def _assign_evenly(copies: list[np.ndarray], count: int, rng: np.random.Generator) -> list[list[tuple[int, int, int]]]:
    """Cut each shard of a set into pieces, `(shard, start, stop)`, and assign them to `count` blocks in turn."""
    blocks: list[list[tuple[int, int, int]]] = [[] for _ in range(count)]
    pieces = min(count, _PIECES_PER_SHARD * math.ceil(count / len(copies[0])))
    turns = cycle(rng.permutation(count).tolist())
    for taken in copies:
        for shard, rows in enumerate(taken.tolist()):
            for start, stop in pairwise(rows * piece // pieces for piece in range(pieces + 1)):
                if start < stop:
                    blocks[next(turns)].append((shard, start, stop))
    return blocks


def _schema(sets: Sequence[Shards]) -> pa.Schema:
    """Return the schema of the mixed set, which has every column for training that any of the sets has."""
    fields = {field.name: field for shards in sets for field in shards.read(0).schema}
    kept = [
        name
        for name in fields
        if name in ("premise", "hypothesis", "label", ID, "weight", GROUP) or name.startswith(KEEP)
    ]
    return pa.schema([*map(fields.get, kept), (TRAINING_SET, pa.int32())])


def _write_blocks(
    sets: Sequence[Shards],
    schema: pa.Schema,
    folder: Location,
    blocks: Sequence[tuple[list[_Piece], int]],
    shard_rows: int,
    seed: int,
    numbers: range,
) -> Counter[str]:
    """Shuffle and write these blocks, and count their labels. A block is its pieces and the number of its first shard."""
    labels = Counter[str]()
    for number in numbers:
        pieces, first = blocks[number]
        table = pa.concat_tables(_read(sets[piece.set], piece, schema, seed) for piece in pieces)
        table = table.take(np.random.default_rng([seed, number, 0, 2]).permutation(len(table)))
        for index, start in enumerate(range(0, len(table), shard_rows), first):
            write_shard(folder, index, table.slice(start, shard_rows))
        labels.update(table["label"].to_pylist())
    return labels


def _read(shards: Shards, piece: _Piece, schema: pa.Schema, seed: int) -> pa.Table:
    """Read a piece, and fill in the columns that its set lacks."""
    order = np.random.default_rng([seed, piece.set, piece.shard, 1]).permutation(shards.sizes[piece.shard])
    table = shards.read(piece.shard).take(order[piece.start : piece.stop])
    absent = {"weight": 1, GROUP: None, TRAINING_SET: piece.set}  # A missing kept column is JSON's null.
    columns = [
        table[field.name]
        if field.name in table.column_names
        else pa.repeat(pa.scalar(absent.get(field.name, "null"), field.type), len(table))
        for field in schema
    ]
    return pa.table(columns, schema=schema)
