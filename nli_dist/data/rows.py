"""A set's checked rows, stored in the cache as small shards that any node can read.

One streaming pass over the user's files writes them. It needs no cluster, so a bad row is found before one starts. A
cluster that is already running can share the work, as `parallel_reader.py` describes.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.read_options import ReadOptions
from nli_dist.config.run_format import RUN_FORMAT, format_rules
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, Shards, digest, write_shard
from nli_dist.io.readers.columns import SLICE, NoLabelColumn, setting_for
from nli_dist.io.readers.old_runs import reading_rules
from nli_dist.io.readers.pair_reader import MAX_SLICE_VALUES, PairReader, log_notices
from nli_dist.io.readers.sources import Source
from nli_dist.io.sizes import cut
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, NOT_ENTAILMENT
from nli_dist.wording import Message, worded, wordings

SHARD_ROWS = 2048
SHARD_BYTES = 64_000_000
"""A shard ends before it has `SHARD_ROWS` rows if it reaches this size."""
_CONTENT_VERSION = 4
"""Increase this whenever the same files and settings would give different shards."""

Spread = Callable[[Location, Source, Callable[..., PairReader]], dict[str, Any] | None]
"""A function that tries to fill a cache entry with parallel readers. It returns the manifest, or None if it cannot."""


@dataclass(frozen=True)
class Rows:
    """A cached set of labelled pairs, as text, with the columns that `PairReader` gives."""

    shards: Shards
    fingerprint: str
    """A hash of the user's data. Unlike the cache key, it stays the same from one release to the next."""
    label_counts: dict[str, int]
    unlabelled: int = 0
    """The number of rows that were dropped because they have no label."""
    bad: int = 0
    """The number of bad rows that were skipped."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The names that the premise, hypothesis, label, id and group columns have in the user's data."""
    positions: int = 0
    """The number of rows in the user's data, including those that were left out."""

    @staticmethod
    def of(folder: Location, manifest: dict[str, Any], fingerprint: str) -> "Rows":
        """Open a cache entry whose manifest includes what `write_rows` returned."""
        optional = {name: manifest[name] for name in ("unlabelled", "bad", "names", "positions") if name in manifest}
        return Rows(Shards(folder, tuple(manifest["sizes"])), fingerprint, manifest["label_counts"], **optional)

    def __len__(self) -> int:
        return len(self.shards)

    @property
    def key(self) -> str:
        return self.shards.folder.name


def load_rows(
    source: Source,
    options: ReadOptions,
    cache: Cache,
    *,
    slices: Sequence[str] = (),
    keep: Sequence[str] = (),
    allowed: Collection[str] | None = None,
    with_unlabelled: bool = False,
    every_row: bool = False,
    spread: Spread | None = None,
    run_format: int = RUN_FORMAT,
) -> Rows:
    """Return a set's rows from the cache, reading the set first if necessary. The reader's notices are logged either
    way.

    With `with_unlabelled`, rows without a label get the label "-", even if the set has no label column at all.
    `PairReader` describes the other options.
    """
    stamps, fingerprint = source.stamps(), source.fingerprint()

    def build(folder: Location) -> dict[str, Any]:
        manifest = read_into(folder)
        if source.stamps() != stamps:  # The rows would be cached under the wrong fingerprint.
            raise InputError(f"{source.spec} changed while it was being read. Run the command again.")
        both = [wordings(notice) for notice in manifest["notices"]]  # Python and the command line share the cache.
        return manifest | {"notices": [each[1] for each in both], "python_notices": [each[0] for each in both]}

    def read_into(folder: Location) -> dict[str, Any]:
        read = partial(
            PairReader, source, options, slices=slices, keep=keep, quiet=True, bounded=True, run_format=run_format
        )
        labelled = partial(read, allowed=allowed, with_unlabelled=with_unlabelled, every_row=every_row)
        reader = labelled()
        try:
            if manifest := spread and spread(folder, source, labelled):
                return {"source": source.name, **manifest}
            written = write_rows(folder, with_slices_checked(reader, source, {}))
        except NoLabelColumn:
            if not with_unlabelled:
                raise
            reader = read(labelled=False, with_unlabelled=True)
            tables = (table.append_column("label", pa.repeat(DROP, len(table))) for table in reader)
            written = write_rows(folder, tables)
            reader.notices.append(
                worded(
                    "it has no label column, so the teacher labels all its rows. "
                    "If it does have labels, name their column with {}.",
                    setting_for("label"),
                )
            )
        return {
            "source": source.name,
            **written,
            "unlabelled": reader.unlabelled,
            "bad": reader.bad,
            "notices": reader.notices,
            "names": reader.names,
            "positions": reader.positions,
        }

    settings = (
        options.model_dump(mode="json"),
        list(slices),
        list(keep),
        allowed and sorted(allowed),
        source.is_scitail,
        source.file_names,
        format_rules(run_format).number,
        *(["with unlabelled"] if with_unlabelled else []),
        *(["every row"] if every_row else []),
    )
    folder, manifest = cache.entry("rows", (_CONTENT_VERSION, fingerprint, *settings), build)
    log_notices(source, map(Message, manifest.get("python_notices", manifest["notices"]), manifest["notices"]))
    is_read_as_scitail = source.is_scitail and NOT_ENTAILMENT in manifest["label_counts"]
    if is_read_as_scitail and reading_rules(run_format).scitail_in_fingerprint:
        fingerprint = digest(fingerprint, "scitail")  # Under another name, the same bytes may give other labels.
    return Rows.of(folder, manifest, fingerprint)


def labelled_part(rows: Rows, cache: Cache) -> Rows:
    """Return only the labelled rows of a set that was read with `with_unlabelled`."""
    if DROP not in rows.label_counts:
        return rows

    def build(folder: Location) -> dict[str, Any]:
        kept = (table.filter(pc.field("label") != DROP) for table in rows.shards)
        return {
            "source": "its labelled rows",
            **write_rows(folder, kept),
            "unlabelled": rows.unlabelled,
            "bad": rows.bad,
            "names": rows.names,
        }

    return Rows.of(*cache.entry("rows", (rows.key, "labelled"), build), rows.fingerprint)


def sample(rows: Rows, count: int, seed: int, columns: list[str] | None = None) -> pa.Table:
    """Draw a seeded sample without replacement, in random order. Memory grows with `count`, not with the set."""
    return take(rows, np.random.default_rng(seed).choice(len(rows), min(count, len(rows)), replace=False), columns)


def take(rows: Rows, chosen: np.ndarray, columns: list[str] | None = None) -> pa.Table:
    """Return the rows at these positions, in the order of `chosen`."""
    return pa.concat_tables(tables_at(rows, chosen, columns)).take(np.searchsorted(np.sort(chosen), chosen))


def tables_at(rows: Rows, positions: np.ndarray, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield the rows at these positions in the set's order, as one table for each shard that has any."""
    ordered, starts = np.sort(positions), np.cumsum((0, *rows.shards.sizes))
    for index, part in enumerate(np.split(ordered, np.searchsorted(ordered, starts[1:-1]))):
        if len(part):
            table, offsets = rows.shards.read(index, columns), part - starts[index]
            yield table if np.array_equal(offsets, np.arange(len(table))) else table.take(offsets)


def hash_texts(texts: pa.ChunkedArray | pa.Array, seed: int = 0) -> np.ndarray:
    """Return a seeded 64-bit hash of each text, ignoring letter case and spaces at its ends."""
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(texts)).to_numpy(zero_copy_only=False)
    return pd.util.hash_array(plain, hash_key=f"{seed:016d}", categorize=False)


def with_slices_checked(tables: Iterable[pa.Table], source: Source, slices: dict[str, set[str]]) -> Iterator[pa.Table]:
    """Pass the tables through, collecting each slice column's values in `slices`, and refuse a slice with too many."""
    for table in tables:
        for name in table.column_names:
            if name.startswith(SLICE):
                slices.setdefault(name, set()).update(table[name].unique().to_pylist())
        check_slices(slices, source)
        yield table


def check_slices(slices: Mapping[str, set[str]], source: Source) -> None:
    for name, values in slices.items():
        if len(values) > MAX_SLICE_VALUES:
            column = name.removeprefix(SLICE)
            raise InputError(f"{source.spec}: {column!r} has over {MAX_SLICE_VALUES} values, too many for a slice.")


def write_rows(folder: Location, tables: Iterable[pa.Table]) -> dict[str, Any]:
    """Write the tables as shards. Return the shards' sizes and the count of each label, for a manifest."""
    sizes: list[int] = []
    labels: Counter[str] = Counter()
    for index, table in enumerate(cut(tables, SHARD_ROWS, SHARD_BYTES)):
        write_shard(folder, index, table)
        sizes.append(len(table))
        labels.update({row["values"]: row["counts"] for row in table["label"].value_counts().to_pylist()})
    return {"sizes": sizes, "label_counts": dict(labels)}
