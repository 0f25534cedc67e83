"""A set's checked rows, kept in the cache as small shards that any node can read in parallel.

One streaming pass over the user's file makes them. It needs no cluster, so a bad row is found before one starts.
A cluster that is already there can share the work: see `spreading.py`.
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
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, Shards, digest, write_shard
from nli_dist.io.readers.columns import SLICE, NoLabelColumn, setting
from nli_dist.io.readers.formats.base import RUN_FORMAT
from nli_dist.io.readers.pair_reader import MAX_SLICE_VALUES, PairReader, tell
from nli_dist.io.readers.sources import Source
from nli_dist.io.sizes import cut
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, NOT_ENTAILMENT

SHARD_ROWS = 2048
SHARD_BYTES = 64_000_000
"""A shard of very long rows ends early, at this size."""
_CONTENT_VERSION = 4
"""Changes whenever the same file and settings give other shards."""

Spread = Callable[[Location, Source, Callable[..., PairReader]], dict[str, Any] | None]
"""May fill a cache entry by other means than one reader. It then gives the manifest."""


@dataclass(frozen=True)
class Rows:
    """Labelled pairs as text, with the columns that `PairReader` gives."""

    shards: Shards
    fingerprint: str
    """Of the user's data. Unlike the cache's key, it stays the same from one release to the next."""
    label_counts: dict[str, int]
    unlabelled: int = 0
    bad: int = 0
    names: Mapping[str, str] = field(default_factory=dict)
    positions: int = 0
    """These two are as in `PairReader`."""

    @staticmethod
    def of(folder: Location, manifest: dict[str, Any], fingerprint: str) -> "Rows":
        """From a cache entry whose manifest has what `write_rows` returns."""
        counts = manifest["label_counts"], manifest.get("unlabelled", 0), manifest.get("bad", 0)
        of_reader = manifest.get("names", {}), manifest.get("positions", 0)
        return Rows(Shards(folder, tuple(manifest["sizes"])), fingerprint, *counts, *of_reader)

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
    """A labelled set's rows, read into the cache unless they are there. Either way, the reader's notices are shown.

    `with_unlabelled` keeps rows that have no label, or a whole set that has no label column, with the label "-".
    `every_row` and `run_format` are as in `PairReader`.
    """
    stamps, fingerprint = source.stamps(), source.fingerprint()

    def build(folder: Location) -> dict[str, Any]:
        manifest = read_into(folder)
        if source.stamps() != stamps:  # these rows would be kept under the fingerprint of other content
            raise InputError(f"{source.spec} changed while it was being read. Run the command again.")
        return manifest

    def read_into(folder: Location) -> dict[str, Any]:
        read = partial(
            PairReader, source, options, slices=slices, keep=keep, quiet=True, bounded=True, run_format=run_format
        )
        labelled = partial(read, allowed=allowed, with_unlabelled=with_unlabelled, every_row=every_row)
        reader = labelled()
        try:
            if manifest := spread and spread(folder, source, labelled):
                return {"source": source.name, **manifest}
            written = write_rows(folder, checked(reader, source, {}))
        except NoLabelColumn:
            if not with_unlabelled:
                raise
            reader = read(labelled=False, with_unlabelled=True)
            tables = (table.append_column("label", pa.repeat(DROP, len(table))) for table in reader)
            written = write_rows(folder, tables)
            reader.notices.append(
                f"it has no label column, so the teacher labels all its rows. Else set {setting('label')}."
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
        run_format,
        *["with unlabelled"] * with_unlabelled,
        *["every row"] * every_row,
    )
    folder, manifest = cache.entry("rows", (_CONTENT_VERSION, fingerprint, *settings), build)
    tell(source, manifest["notices"])
    if run_format > 2 and source.is_scitail and NOT_ENTAILMENT in manifest["label_counts"]:
        fingerprint = digest(fingerprint, "scitail")  # under another name, the same bytes may give other labels
    return Rows.of(folder, manifest, fingerprint)


def labelled_part(rows: Rows, cache: Cache) -> Rows:
    """The rows of a set that was read `with_unlabelled`, but for those with no label."""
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
    """A seeded sample without replacement, in random order. Memory follows `count`, not the set."""
    return take(rows, np.random.default_rng(seed).choice(len(rows), min(count, len(rows)), replace=False), columns)


def take(rows: Rows, chosen: np.ndarray, columns: list[str] | None = None) -> pa.Table:
    """The rows at these places, in their order."""
    ordered = np.sort(chosen)
    starts = np.cumsum((0, *rows.shards.sizes))
    parts = np.split(ordered, np.searchsorted(ordered, starts[1:-1]))
    tables = [rows.shards.read(i, columns).take(part - starts[i]) for i, part in enumerate(parts) if len(part)]
    return pa.concat_tables(tables).take(np.searchsorted(ordered, chosen))


def hash_texts(texts: pa.ChunkedArray | pa.Array, seed: int = 0) -> np.ndarray:
    """A seeded 64-bit hash of each text, ignoring letter case and spaces at its ends."""
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(texts)).to_numpy(zero_copy_only=False)
    return pd.util.hash_array(plain, hash_key=f"{seed:016d}", categorize=False)


def checked(tables: Iterable[pa.Table], source: Source, slices: dict[str, set[str]]) -> Iterator[pa.Table]:
    """The same tables, within the limits on a whole set. `slices` gets each slice column's values."""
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
    """Write the tables as shards, and give their sizes and the count of each label."""
    sizes: list[int] = []
    labels: Counter[str] = Counter()
    for index, table in enumerate(cut(tables, SHARD_ROWS, SHARD_BYTES)):
        write_shard(folder, index, table)
        sizes.append(len(table))
        labels.update({row["values"]: row["counts"] for row in table["label"].value_counts().to_pylist()})
    return {"sizes": sizes, "label_counts": dict(labels)}
