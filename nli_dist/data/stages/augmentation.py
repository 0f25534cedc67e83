"""`data.augment`: rows made from the training rows, and added to their shards.

Each shard keeps its own rows and gains its share of new ones, so they are mixed as well as the rest. New rows are made
within a window of a few shards, so no task holds more than that. A new kind is a file, a line in `KINDS`, and a field
of `AugmentSection`.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.schema import AugmentSection
from nli_dist.data.corpus import DERIVED, ID, SECOND_TWIN, SOURCE_ID
from nli_dist.data.groups import Groups
from nli_dist.data.rows import Rows
from nli_dist.data.stages import near_premise, word_order
from nli_dist.data.stages.workspace import Workspace
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location

_WINDOW_SHARDS = 8


@dataclass(frozen=True)
class Kind:
    make: Callable[[pa.Table, int, str], pa.Table]
    """From a window's rows, a count and a seed to that many rows: `source` (a position), `premise`, `hypothesis`, `label`."""
    together: int = 1
    """2 if its rows come as twins."""


KINDS = {"word_order": Kind(word_order.make, together=2), "near_premise": Kind(near_premise.make)}


def counts(augment: AugmentSection, rows: int) -> dict[str, int]:
    """How many rows of each kind that many training rows gain."""
    wanted = {
        name: kind.together * round(rows * getattr(augment, name) / kind.together) for name, kind in KINDS.items()
    }
    return {name: count for name, count in wanted.items() if getattr(augment, name)}


def check_augment(augment: AugmentSection, sets: Sequence[Rows], labels: Sequence[str]) -> None:
    if augment.word_order:
        word_order.check(sets, labels)


def derive(workspace: Workspace, rows: Rows) -> Rows:
    """The rows with the derived ones among them. Those that need a teacher have the label "-"."""
    augment, seed, sizes = workspace.config.data.augment, workspace.config.data.seed, rows.shards.sizes
    totals = [counts(augment, int(before)) for before in np.cumsum([0, *sizes])]
    if not totals[-1]:
        return rows
    gains = [{name: after[name] - before[name] for name in after} for before, after in pairwise(totals)]
    windows = [own.tolist() for own in np.array_split(range(len(sizes)), math.ceil(len(sizes) / _WINDOW_SHARDS))]

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_windows, rows.shards, workspace.groups(), folder, windows, gains, seed)
        labels = sum(workspace.map_shards(work, len(windows), per_task=1), Counter(rows.label_counts))
        grown = [size + sum(gain.values()) for size, gain in zip(sizes, gains, strict=True)]
        return {"source": "with derived rows", "sizes": grown, "label_counts": labels}

    entry = workspace.cache.entry("rows", ("derived, with groups", rows.key, gains, seed), build)
    return replace(Rows.of(*entry, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad)


def marks(workspace: Workspace, rows: Rows) -> Shards:
    """The columns that tell derived rows from the user's."""
    return workspace.add_columns(rows, (DERIVED,), lambda: marks_of)


def marks_of(table: pa.Table) -> dict[str, Any]:
    if DERIVED in table.column_names:
        return {name: table[name] for name in (DERIVED, SOURCE_ID, SECOND_TWIN)}
    return {DERIVED: pa.repeat("null", len(table)), SOURCE_ID: table[ID], SECOND_TWIN: np.zeros(len(table), np.float32)}


def _write_windows(
    shards: Shards,
    groups: Groups,
    folder: Location,
    windows: Sequence[list[int]],
    gains: Sequence[Mapping[str, int]],
    seed: int,
    numbers: range,
) -> Counter[str]:
    """Returns the count of each label among the new rows."""
    labels = Counter[str]()
    for number in numbers:
        indices = windows[number]
        tables = [_with(groups.with_keys(table), marks_of(table)) for table in map(shards.read, indices)]
        window = pa.concat_tables(tables)
        for name in gains[0]:
            edges = np.cumsum([0, *(gains[index][name] for index in indices)]).tolist()
            if edges[-1]:
                new = _rows_of_kind(name, window, edges[-1], f"{seed} {number}", number)
                labels.update(new["label"].to_pylist())
                tables = [
                    pa.concat_tables([own, new[a:b]]) for own, (a, b) in zip(tables, pairwise(edges), strict=True)
                ]
        for index, table in zip(indices, tables, strict=True):
            write_shard(folder, index, table)
    return labels


def _rows_of_kind(name: str, window: pa.Table, count: int, seed: str, number: int) -> pa.Table:
    """A new row has its source's group and weight, and the user's other columns."""
    made = KINDS[name].make(window, count, seed)
    own = {
        **{column: made[column] for column in ("premise", "hypothesis", "label")},
        ID: [json.dumps(f"{name}:{number}:{row}") for row in range(count)],
        DERIVED: pa.repeat(json.dumps(name), count),
        SECOND_TWIN: (np.arange(count) % KINDS[name].together).astype(np.float32),
    }
    return _with(window.take(made["source"]), own).cast(window.schema)


def _with(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    return pa.table({name: table[name] for name in table.column_names} | dict(columns))
