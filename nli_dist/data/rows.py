"""A set's checked rows, kept in the cache as small shards that any node can read in parallel.

One streaming pass over the user's file makes them. It needs no cluster, so a bad row is found before one starts.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache, Shards, digest, write_shard
from nli_dist.data.formats.packed import FREE_BYTES
from nli_dist.data.reader import MAX_SLICE_VALUES, PairReader, tell
from nli_dist.data.sizes import cut
from nli_dist.data.sources import Source
from nli_dist.errors import InputError
from nli_dist.storage import Location

SHARD_ROWS = 2048
SHARD_BYTES = 64_000_000
"""A shard of very long rows ends early, at this size."""
DEFAULT_HOLD_OUT = 10_000
SLICE_PREFIX = "slice:"
MAX_GROWTH = 1000
"""How many times their files' size a set's rows may take, once they take more than FREE_BYTES."""
_CONTENT_VERSION = 2
"""Changes whenever the same file and settings give other shards."""


@dataclass(frozen=True)
class Rows:
    """Labelled pairs as text, with the columns that `PairReader` gives."""

    shards: Shards
    fingerprint: str
    """Of the user's data. Unlike the cache's key, it stays the same from one release to the next."""
    label_counts: dict[str, int]
    unlabelled: int = 0
    bad: int = 0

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
) -> Rows:
    """A labelled set's rows, read into the cache unless they are there. Either way, the reader's notices are shown."""
    fingerprint = source.fingerprint()

    def build(folder: Location) -> dict[str, Any]:
        reader = PairReader(source, options, slices=slices, keep=keep, allowed=allowed, quiet=True)
        written = _write(folder, _few_slices(_bounded(reader, source), source))
        return {
            "source": source.name,
            **written,
            "unlabelled": reader.unlabelled,
            "bad": reader.bad,
            "notices": reader.notices,
        }

    settings = (
        options.model_dump(mode="json"),
        list(slices),
        list(keep),
        allowed and sorted(allowed),
        source.is_scitail,
    )
    folder, manifest = cache.entry("rows", (_CONTENT_VERSION, fingerprint, *settings), build)
    tell(source, manifest["notices"])
    return _rows(folder, manifest, fingerprint)


def hold_out(rows: Rows, count: int | None, seed: int, cache: Cache) -> tuple[Rows, Rows]:
    """Split off at most `count` rows, so that no premise is on both sides. Returns (the rest, the hold-out)."""
    wanted = count or max(1, min(DEFAULT_HOLD_OUT, len(rows) // 10))
    if wanted >= len(rows):
        raise InputError(f"Cannot hold out {wanted:,} of {len(rows):,} training rows. Lower data.validation.")
    premises: list[np.ndarray] = []

    def side(held: bool) -> Rows:
        def build(folder: Location) -> dict[str, Any]:
            if not premises:
                premises.append(_choose_premises(rows, wanted, seed))
            kept = (t.filter(np.isin(hash_texts(t["premise"], seed), premises[0]) == held) for t in rows.shards)
            dropped = {} if held else {"unlabelled": rows.unlabelled, "bad": rows.bad}
            return {"source": "hold-out" if held else "without its hold-out", **_write(folder, kept), **dropped}

        split = (wanted, seed, held)
        return _rows(*cache.entry("rows", (rows.key, *split), build), digest(rows.fingerprint, *split))

    return side(held=False), side(held=True)


def sample(rows: Rows, count: int, seed: int, columns: list[str] | None = None) -> pa.Table:
    """A seeded sample without replacement, in random order. Memory follows `count`, not the set."""
    chosen = np.random.default_rng(seed).choice(len(rows), min(count, len(rows)), replace=False)
    ordered = np.sort(chosen)
    starts = np.cumsum((0, *rows.shards.sizes))
    parts = np.split(ordered, np.searchsorted(ordered, starts[1:-1]))
    tables = [rows.shards.read(i, columns).take(part - starts[i]) for i, part in enumerate(parts) if len(part)]
    return pa.concat_tables(tables).take(np.searchsorted(ordered, chosen))


def hash_texts(texts: pa.ChunkedArray | pa.Array, seed: int = 0) -> np.ndarray:
    """A seeded 64-bit hash of each text, ignoring letter case and spaces at its ends."""
    plain = pc.utf8_lower(pc.utf8_trim_whitespace(texts)).to_numpy(zero_copy_only=False)
    return pd.util.hash_array(plain, hash_key=f"{seed:016d}", categorize=False)


def _bounded(tables: Iterable[pa.Table], source: Source) -> Iterator[pa.Table]:
    """Refuse a tiny file that stands for gigabytes of repeated text, since commands hold samples of the rows whole."""
    limit, size = max(FREE_BYTES, MAX_GROWTH * sum(file.info().size for file in source.files)), 0
    for table in tables:
        size += table.nbytes
        if source.files and size > limit:
            raise InputError(
                f"{source.spec}: its rows take more than {FREE_BYTES // 10**6} MB and more than {MAX_GROWTH:,} times "
                "its stored size, which is the limit. Is a very long text repeated in them?"
            )
        yield table


def _few_slices(tables: Iterable[pa.Table], source: Source) -> Iterator[pa.Table]:
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for table in tables:
        for name in table.column_names:
            if name.startswith(SLICE_PREFIX):
                seen[name].update(table[name].unique().to_pylist())
                if len(seen[name]) > MAX_SLICE_VALUES:
                    column = name.removeprefix(SLICE_PREFIX)
                    raise InputError(
                        f"{source.spec}: {column!r} has over {MAX_SLICE_VALUES} values, too many for a slice."
                    )
        yield table


def _choose_premises(rows: Rows, wanted: int, seed: int) -> np.ndarray:
    """The hashes of the premises to hold out: the lowest whose rows still fit."""
    counts = pd.Series([], index=np.array([], np.uint64), dtype=np.int64)
    for index in range(len(rows.shards.sizes)):
        hashes = hash_texts(rows.shards.read(index, ["premise"])["premise"], seed)
        if len(counts) > wanted:
            hashes = hashes[hashes <= counts.index[-1]]
        counts = counts.add(pd.Series(hashes).value_counts(), fill_value=0).sort_index().iloc[: wanted + 1]
    if len(counts) < 2:
        raise InputError("Every training row has the same premise, so none can be held out. Set data.validation=FILE.")
    chosen, room = [], wanted
    for premise, size in counts.items():
        if size <= room:
            chosen.append(premise)
            room -= size
    return np.array(chosen or [counts.idxmin()], dtype=np.uint64)


def _write(folder: Location, tables: Iterable[pa.Table]) -> dict[str, Any]:
    sizes: list[int] = []
    labels: Counter[str] = Counter()
    for index, table in enumerate(cut(tables, SHARD_ROWS, SHARD_BYTES)):
        write_shard(folder, index, table)
        sizes.append(len(table))
        labels.update({row["values"]: row["counts"] for row in table["label"].value_counts().to_pylist()})
    return {"sizes": sizes, "label_counts": dict(labels)}


def _rows(folder: Location, manifest: dict[str, Any], fingerprint: str) -> Rows:
    shards = Shards(folder, tuple(manifest["sizes"]))
    return Rows(shards, fingerprint, manifest["label_counts"], manifest.get("unlabelled", 0), manifest.get("bad", 0))
