"""Reading a large set with many parallel tasks. The result is the same shards that a single reader would write.

First, each task reads one file, or some of a Parquet file's row groups, into temporary shards. Then a second round of
tasks cuts those into the final shards. If anything needs the whole set in order, such as naming the first bad row, the
caller falls back to a single reader.
"""

import uuid
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.rows import SHARD_BYTES, SHARD_ROWS, check_slices, with_slices_checked, write_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.readers.formats import parquet, split_name
from nli_dist.io.readers.pair_reader import PairReader, Piece
from nli_dist.io.readers.repeated_ids import RepeatedIds
from nli_dist.io.readers.sources import Source
from nli_dist.io.sizes import row_bytes
from nli_dist.io.storage import Location

T = TypeVar("T")

PIECE_ROWS = 250_000
_SHARDS_PER_TASK = 64


class MapTasks(Protocol):
    """Calls `work` on ranges of up to `per_task` numbers below `shards`, and yields the results in order."""

    def __call__(self, work: Callable[[range], T], shards: int, *, per_task: int) -> Iterator[T]: ...


def pieces_of(source: Source) -> list[Piece]:
    """Split a source into the parts that separate tasks can read."""
    pieces = []
    for file in source.files:
        is_parquet = split_name(file.name)[1] in (".parquet", ".pq") and not file.name.lower().endswith(".gz")
        runs = parquet.group_runs(file, PIECE_ROWS) if is_parquet else []
        pieces += [Piece(file, groups) for groups in runs] or [Piece(file)]
    return pieces


@dataclass(frozen=True)
class _PieceResult:
    """The result of reading one piece."""

    shards: Shards
    label_counts: dict[str, int]
    unlabelled: int
    positions: int
    """The number of rows in the piece, including those that were left out."""
    slices: dict[str, set[str]]
    form: tuple[Any, ...]
    """The piece's columns, labels and notices. If all pieces agree on these, they hold for the whole set."""
    names: dict[str, str]
    notices: list[str]
    id_hashes: list[np.ndarray]


def read_in_pieces(
    folder: Location, pieces: list[Piece], reader: Callable[..., PairReader], map_tasks: MapTasks
) -> dict[str, Any] | None:
    """Fill a cache entry and return its manifest, or return None if the set needs a single reader."""
    scratch = folder / f".pieces-{uuid.uuid4().hex[:8]}"
    try:
        parts: list[_PieceResult] = []
        with RepeatedIds() as ids:
            for part in map_tasks(partial(_read_piece, scratch, pieces, reader), len(pieces), per_task=1):
                if part is None or (parts and part.form != parts[0].form):
                    return None
                for hashes in part.id_hashes:
                    ids.add(hashes)
                parts.append(replace(part, id_hashes=[]))
            id_notices = reader().id_notices(ids)
        first, total = parts[0], sum(len(part.shards) for part in parts)
        slices = {name: set().union(*(part.slices[name] for part in parts)) for name in first.slices}
        check_slices(slices, reader().source)
        cut = partial(_write_final_shards, folder, parts)
        sizes = [*chain.from_iterable(map_tasks(cut, -(-total // SHARD_ROWS), per_task=_SHARDS_PER_TASK))]
    finally:
        scratch.delete()
    return {
        "sizes": sizes,
        "label_counts": dict(sum((Counter(part.label_counts) for part in parts), Counter[str]())),
        "unlabelled": sum(part.unlabelled for part in parts),
        "bad": 0,
        "notices": first.notices + id_notices,
        "names": first.names,
        "positions": sum(part.positions for part in parts),
    }


def _read_piece(
    scratch: Location, pieces: list[Piece], new_reader: Callable[..., PairReader], number: range
) -> _PieceResult | None:
    hashes: list[np.ndarray] = []
    reader, folder, longest = new_reader(piece=pieces[number[0]], on_ids=hashes.append), scratch / str(number[0]), 0
    slices: dict[str, set[str]] = {}

    def tables() -> Iterator[pa.Table]:
        nonlocal longest
        for table in with_slices_checked(reader, reader.source, slices):
            longest = max(longest, int(row_bytes(table).max()))
            yield table

    try:
        written = write_rows(folder, tables())
    except InputError:
        return None
    has_long_rows = (longest + 20) * SHARD_ROWS >= SHARD_BYTES  # Long rows would end a shard early.
    if reader.bad or reader.needs_whole_set or has_long_rows:
        return None
    shards, labels = Shards(folder, tuple(written["sizes"])), written["label_counts"]
    form = shards.read(0).column_names, reader.names, sorted(labels), reader.notices
    return _PieceResult(
        shards, labels, reader.unlabelled, reader.positions, slices, form, reader.names, reader.notices, hashes
    )


def _write_final_shards(folder: Location, parts: list[_PieceResult], numbers: range) -> list[int]:
    """Write the final shards that have these numbers, and return their sizes."""
    starts = [0, *accumulate(len(part.shards) for part in parts)]
    before = [0, *accumulate(part.positions for part in parts)]
    at, stop, tables = numbers.start * SHARD_ROWS, min(numbers.stop * SHARD_ROWS, starts[-1]), []
    while at < stop:
        piece = bisect_right(starts, at) - 1
        shard, offset = divmod(at - starts[piece], SHARD_ROWS)
        table = parts[piece].shards.read(shard).slice(offset, stop - at)
        if "id" not in parts[piece].names:  # The id is the row's position, which so far counts from the piece's start.
            ids = pc.add(table["id"].cast(pa.int64()), before[piece]).cast(pa.string())
            table = table.set_column(table.column_names.index("id"), "id", ids)
        tables.append(table)
        at += len(table)
    whole = pa.concat_tables(tables)
    shards = [whole.slice(start, SHARD_ROWS) for start in range(0, len(whole), SHARD_ROWS)]
    for number, table in zip(numbers, shards, strict=True):
        write_shard(folder, number, table)
    return [len(table) for table in shards]
