"""The stage for `data.augment`, which derives new rows from the training rows.

Each shard keeps its rows and gains a share of the new ones, so these are as well mixed as the rest. New rows are made
from a window of a few shards, so no task holds more than that. To add a kind of row, add a file, a line to `KINDS`, and
a field to `AugmentSection`.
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
from nli_dist.data.stages import edits, near_premise, unrelated, word_order
from nli_dist.data.stages.workspace import Workspace
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location

_WINDOW_SHARDS = 8


@dataclass(frozen=True)
class Kind:
    """A kind of derived row."""

    make: Callable[..., pa.Table]
    """Takes a window's rows, a count and a seed, and returns that many new rows. Their columns are `premise`,
    `hypothesis`, `label` and `source`, which is the position of the row that each was made from."""
    together: int = 1
    """The number of consecutive rows that belong together, which is 2 for twins."""
    needs_teacher: bool = True
    """Whether the rows are made without a label, for a teacher to give them one."""
    needs_run: bool = False
    """Whether `make` also takes the `RunFacts`, with which it makes rows that fit `data.max_length`."""


KINDS = {
    "word_order": Kind(word_order.make, together=2, needs_teacher=False),
    "near_premise": Kind(near_premise.make),
    "edits": Kind(edits.make),
    "unrelated": Kind(unrelated.make_unrelated, needs_teacher=False, needs_run=True),
    "distractors": Kind(unrelated.make_distractors, needs_teacher=False, needs_run=True),
}


def counts(augment: AugmentSection, rows: int) -> dict[str, int]:
    """Return how many rows of each kind are derived from this many training rows."""
    wanted = {
        name: kind.together * round(rows * getattr(augment, name) / kind.together) for name, kind in KINDS.items()
    }
    return {name: count for name, count in wanted.items() if getattr(augment, name)}


def check_augment(augment: AugmentSection, sets: Sequence[Rows], labels: Sequence[str]) -> None:
    if augment.word_order:
        word_order.check(sets, labels)
    if augment.edits:
        edits.check(sets)
    unrelated.check(augment, labels)


def kinds_for_a_teacher(augment: AugmentSection) -> list[str]:
    """Return the kinds of derived row that the recipe asks for, and that a teacher must label."""
    return [name for name, kind in KINDS.items() if kind.needs_teacher and getattr(augment, name)]


def derive(workspace: Workspace, rows: Rows) -> Rows:
    """Return the rows with the derived rows added. A derived row that a teacher must label has the label "-"."""
    augment, seed, sizes = workspace.config.data.augment, workspace.config.data.seed, rows.shards.sizes
    totals = [counts(augment, int(before)) for before in np.cumsum([0, *sizes])]
    if not totals[-1]:
        return rows
    gains = [{name: after[name] - before[name] for name in after} for before, after in pairwise(totals)]
    windows = [part.tolist() for part in np.array_split(range(len(sizes)), math.ceil(len(sizes) / _WINDOW_SHARDS))]
    needs_run = any(KINDS[name].needs_run for name in totals[-1])
    run = unrelated.RunFacts(workspace.limit, workspace.labels, augment.distractors > 0) if needs_run else None

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_windows, rows.shards, workspace.groups(), folder, windows, gains, seed, run)
        labels = sum(workspace.map_shards(work, len(windows), per_task=1), Counter(rows.label_counts))
        grown = [size + sum(gain.values()) for size, gain in zip(sizes, gains, strict=True)]
        return {"source": "with derived rows", "sizes": grown, "label_counts": labels}

    key = ("derived, with groups", rows.key, gains, seed, *([run.limit.key, run.labels] if run else []))
    entry = workspace.cache.entry("rows", key, build)
    return replace(Rows.of(*entry, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad)


def marks(workspace: Workspace, rows: Rows) -> Shards:
    """Add the columns that distinguish derived rows from the user's rows."""
    return workspace.add_columns(rows, (DERIVED,), lambda: derived_markers)


def derived_markers(table: pa.Table) -> dict[str, Any]:
    """Return the columns that mark derived rows, with default values if the table has no such rows."""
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
    run: unrelated.RunFacts | None,
    numbers: range,
) -> Counter[str]:
    """Write the shards of these windows with their new rows, and return the count of each label among the new rows."""
    labels = Counter[str]()
    for number in numbers:
        indices = windows[number]
        tables = [_with_columns(groups.with_keys(table), derived_markers(table)) for table in map(shards.read, indices)]
        window = pa.concat_tables(tables)
        for name in gains[0]:
            edges = np.cumsum([0, *(gains[index][name] for index in indices)]).tolist()
            if edges[-1]:
                new = _rows_of_kind(name, window, edges[-1], f"{seed} {number}", number, run)
                labels.update(new["label"].to_pylist())
                tables = [
                    pa.concat_tables([old, new[a:b]]) for old, (a, b) in zip(tables, pairwise(edges), strict=True)
                ]
        for index, table in zip(indices, tables, strict=True):
            write_shard(folder, index, table)
    return labels


def _rows_of_kind(
    name: str, window: pa.Table, count: int, seed: str, number: int, run: unrelated.RunFacts | None
) -> pa.Table:
    """Make `count` new rows. Each inherits the group, the weight and the kept columns of the row that it is made from."""
    made = KINDS[name].make(window, count, seed, *([run] if KINDS[name].needs_run else []))
    changed = {
        **{column: made[column] for column in ("premise", "hypothesis", "label")},
        ID: [json.dumps(f"{name}:{number}:{row}") for row in range(count)],
        DERIVED: pa.repeat(json.dumps(name), count),
        SECOND_TWIN: (np.arange(count) % KINDS[name].together).astype(np.float32),
    }
    return _with_columns(window.take(made["source"]), changed).cast(window.schema)


def _with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    return pa.table({name: table[name] for name in table.column_names} | dict(columns))
