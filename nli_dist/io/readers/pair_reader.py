"""The one reader: any source, as a stream of checked sentence pairs."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers import cell_rules, formats
from nli_dist.io.readers.column_conflicts import Rivals
from nli_dist.io.readers.columns import GROUP, HEURISTIC, KEEP, SLICE, TEXTS, USUAL, Wanted, shown
from nli_dist.io.readers.formats.base import NOWHERE, RUN_FORMAT, Chunk, File, OnBadRow, ignore_bad_row, sample_of
from nli_dist.io.readers.formats.compression import FREE_BYTES
from nli_dist.io.readers.label_rules import UNLABELLED, LabelRules
from nli_dist.io.readers.repeated_ids import RepeatedIds, id_hashes
from nli_dist.io.readers.sources import Source
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, MAX_LABELS
from nli_dist.plurals import counted

MAX_SLICE_VALUES = 200
MAX_GROWTH = 1000
"""How many times their files' size a set's rows may take, once they take more than FREE_BYTES."""
POSITION, FILE, NUMBER, PROBLEM = "position", "file", "number", "problem"

logger = logging.getLogger("nli_dist")

_DEFAULTS = ReadOptions()


def tell(source: Source, notices: Iterable[str]) -> None:
    """Show the user a reader's notices."""
    for notice in notices:
        logger.warning("%s: %s", source.spec, notice)


@dataclass(frozen=True)
class Piece:
    """A part of a set that can be read by itself: a file, or some of a Parquet file's row groups."""

    file: Location
    groups: range | None = None


class PairReader:
    """Streams a source's rows in order, as tables of 1 to 8192 rows.

    The columns are:

    - `premise`, `hypothesis` and, if `labelled`, `label`;
    - `id`: the user's, or else the row's position among the set's data rows, from 1;
    - `weight`, as float32, if `labelled` and `options` names its column;
    - `group`, as trimmed text or null for an empty cell, if `labelled` or `with_unlabelled` and `options` names its column;
    - `slice:NAME` for each of `slices`, and for HANS's `heuristic`;
    - `keep:NAME` for each of `keep`.

    An id or a kept value is JSON text, which `columns.own_values` decodes. `allowed` is a model's labels: any other
    makes a bad row. A row with no label is dropped, or `with_unlabelled` gets the label "-". The first whole pass logs
    the `notices`, unless the reader is `quiet`.

    With `every_row`, a row whose cells could be told apart is never left out, and four more columns say where it is and
    what is wrong with it: its `POSITION` in the set, its `FILE`'s index, its `NUMBER` there, and its `PROBLEM` or null.
    Such a row has the label "-". Where no labels are read, it is no error either.

    With a `piece`, only that is read, though what its labels mean is still decided by the whole set. The hashes of
    its ids then go to `on_ids`, since only the whole set shows whether they repeat.

    A `bounded` reader refuses a tiny file that stands for gigabytes of repeated text. It is for callers that hold
    samples of the rows whole. `run_format` is that of the run whose set this is.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions = _DEFAULTS,
        *,
        labelled: bool = True,
        slices: Sequence[str] = (),
        keep: Sequence[str] = (),
        allowed: Collection[str] | None = None,
        quiet: bool = False,
        with_unlabelled: bool = False,
        every_row: bool = False,
        piece: Piece | None = None,
        on_ids: Callable[[np.ndarray], None] | None = None,
        bounded: bool = False,
        run_format: int = RUN_FORMAT,
    ) -> None:
        self.source = source
        self.options = options
        self.unlabelled = 0
        """Rows dropped for having no label; final once a pass has ended."""
        self.bad = 0
        """Rows skipped under `skip_bad_rows`; final once a pass has ended."""
        self.notices: list[str] = []
        """What the user should know about how the set was read; final once a pass has ended."""
        self.names: dict[str, str] = {}
        """The set's own name for each of the premise, the hypothesis, the label, the id and the group that it has."""
        self.positions = 0
        """How many data rows there are, of any kind; final once a pass has ended."""
        self.needs_whole_set = False
        """Whether it found something that only a count over the whole set can judge; final once a pass has ended."""
        self._every_row, self._piece, self._on_ids = every_row, piece, on_ids
        self._bounded, self._run_format = bounded, run_format
        self._wanted = Wanted(options.columns, labelled, tuple(slices), tuple(keep), with_unlabelled)
        self._allowed = allowed
        self._quiet, self._synonyms, self._with_unlabelled = quiet, run_format > 1, with_unlabelled

    def __iter__(self) -> Iterator[pa.Table]:
        with RepeatedIds() as ids:
            yield from self._pass(self._on_ids or ids.add)
            self.notices += self.id_notices(ids)
        tell(self.source, () if self._quiet else self.notices)
        self._quiet = True

    def id_notices(self, ids: RepeatedIds) -> list[str]:
        return list(ids.notices(chunk.table["id"] for chunk in self._chunks()))

    def _pass(self, on_ids: Callable[[np.ndarray], None]) -> Iterator[pa.Table]:
        self.unlabelled = self.bad = 0
        self._rules = LabelRules(
            self.options,
            self._allowed,
            self._chunks,
            is_scitail=self.source.is_scitail,
            synonyms=self._synonyms,
            doubts_markers=self._run_format > 2,
        )
        self._kept: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._first_problem: tuple[str, bool] = "", False
        self._file_notices: list[str] = []
        rivals, columns, has_weight = Rivals(), None, False
        for chunk in self._chunks(self._on_bad_row, self._piece, is_the_pass=True):
            rivals.add(chunk)
            if "id" in chunk.names:
                on_ids(id_hashes(chunk.table["id"]))
            if "label" in chunk.names and not (self._wanted.labelled or chunk.file.as_released):
                raise InputError(
                    f"{chunk.file.name} has a label column, and another file of {self.source.spec} has none. Give "
                    "them as separate sets in data.train."
                )
            self.names = self.names or {role: chunk.names[role] for role in (*USUAL, GROUP) if role in chunk.names}
            if table := self._checked(chunk):
                columns = columns or self._columns(table)
                has_weight = has_weight or "weight" not in columns or pc.max(table["weight"]).as_py() > 0
                yield pa.table({name: _column(table, name) for name in columns})
        counts = self._rules.counts
        if self._kept and self._run_format > 2 and not self._with_unlabelled:
            self._rules.check_markers(self.source.spec, self._kept)
        if columns is None or (self._every_row and self._wanted.labelled and not self._kept):
            raise InputError(f"{self.source.spec} {self._why_empty()}")
        if not has_weight:
            raise InputError(
                f"{self.source.spec}: every weight in {self.options.columns.weight!r} is 0, so no row would count."
            )
        self.needs_whole_set = any(rivals.notices()) or counts.is_common(counts.markers, least=1)
        self.notices = [*self._file_notices, *rivals.notices(), *self._label_notices()]

    def files(self, on_bad_row: OnBadRow = ignore_bad_row) -> list[File]:
        source = self.source
        named = [(NOWHERE, source.spec)] if source.table else [(file, source.describe(file)) for file in source.files]
        return [
            File(location, name, self._wanted, self.options, on_bad_row, run_format=self._run_format)
            for location, name in named
        ]

    def _chunks(
        self, on_bad_row: OnBadRow = ignore_bad_row, piece: Piece | None = None, *, is_the_pass: bool = False
    ) -> Iterator[Chunk]:
        """The set's unchecked rows, each with an id. Other passes than the caller's only look ahead."""
        source, before, files = self.source, 0, self.files(on_bad_row)
        size, limit = 0, self._size_limit
        if piece:
            files = [replace(file, groups=piece.groups) for file in files if file.location == piece.file][:1]
        for index, file in enumerate(files):
            for chunk in source.table.read(file) if source.table else formats.read(file):
                # Rows that the format rejected are in no chunk, but each has a position.
                positions = before + np.arange(1, len(chunk.rows) + 1)
                if file.rejected:
                    positions += np.searchsorted(file.rejected, chunk.rows)
                    del file.rejected[: np.searchsorted(file.rejected, chunk.rows[-1])]
                before = int(positions[-1])
                added = {} if "id" in chunk.names else {"id": pa.array(positions).cast(pa.string())}
                if self._every_row:
                    added |= {POSITION: positions, FILE: np.full(len(positions), index), NUMBER: np.array(chunk.rows)}
                table = pa.table(dict(zip(chunk.table.column_names, chunk.table.columns, strict=True)) | added)
                if (size := size + table.nbytes) > limit:
                    raise InputError(
                        f"{source.spec}: its rows take more than {FREE_BYTES // 10**6} MB and more than "
                        f"{MAX_GROWTH:,} times its stored size, which is the limit. Is one text repeated in them?"
                    )
                yield replace(chunk, table=table)
            before += len(file.rejected)
            if is_the_pass:
                where = f"in {file.location.name}, " if len(source.files) > 1 else ""
                self._file_notices += [where + notice for notice in file.notices.values()]
        if is_the_pass:
            self.positions = before

    @cached_property
    def _size_limit(self) -> float:
        if not (self._bounded and self.source.files):
            return np.inf
        return max(FREE_BYTES, MAX_GROWTH * sum(file.info().size for file in self.source.files))

    def _columns(self, first: pa.Table) -> list[str]:
        """The columns of every table, though a source's files may differ in the optional ones."""
        required = self._wanted.required
        names = [*TEXTS, *(["label"] if self._wanted.labelled else []), "id"]
        names += [name for name in required if not name.startswith(KEEP)]
        if HEURISTIC in first.column_names and (not self._wanted.labelled or self._has_few_heuristics):
            names.append(HEURISTIC)
        return list(dict.fromkeys([*names, *required, *[POSITION, FILE, NUMBER, PROBLEM] * self._every_row]))

    @cached_property
    def _has_few_heuristics(self) -> bool:
        """Whether a column named `heuristic` can be a slice, as HANS's is."""
        seen: set[int] = set()
        with suppress(InputError):  # the pass itself reports this, after any fault that comes before it
            for chunk in self._chunks():
                seen.update(map(hash, _column(chunk.table, HEURISTIC).unique().to_pylist()))
                if len(seen) > MAX_SLICE_VALUES:
                    return False
        return True

    def _checked(self, chunk: Chunk) -> pa.Table:
        table = chunk.table
        keep = cell_rules.usable(table)
        bad = pc.invert(keep)
        if "weight" in table.column_names:
            table = table.set_column(table.column_names.index("weight"), "weight", cell_rules.weights(table))
        if self._wanted.labelled:
            labels, label_problem = self._rules.apply(chunk)
            unlabelled = pc.equal(labels, UNLABELLED).fill_null(False)
            wanted = pa.repeat(False, len(table))
            if self._with_unlabelled:
                wanted = pc.and_not(pc.and_(unlabelled, keep), self._rules.dropped(chunk))
            table = table.set_column(table.column_names.index("label"), "label", pc.if_else(wanted, DROP, labels))
            self.unlabelled += unlabelled.true_count - wanted.true_count
            bad = pc.and_not(pc.or_(bad, labels.is_null()), unlabelled)
            keep = pc.invert(pc.or_(bad, unlabelled))
            self._kept.update({row["values"]: row["counts"] for row in labels.filter(keep).value_counts().to_pylist()})
            keep = pc.or_(keep, wanted)
        problems: list[str | None] = [None] * (len(table) if self._every_row else 0)
        for i in pc.indices_nonzero(bad).to_pylist():
            label = (
                self._rules.label(chunk.table["label"][i].as_py(), chunk.class_names) if self._wanted.labelled else None
            )
            is_label = self._wanted.labelled and not labels[i].is_valid
            reason = label_problem(i) if is_label else cell_rules.problem(chunk.table, i)
            if self._wanted.labelled or not self._every_row:
                self._reject(f"{chunk.file.at(chunk.rows[i])}: {reason}", label, is_label=is_label)
            if self._every_row:
                problems[i] = reason
        if self._every_row:
            if self._wanted.labelled:
                table = table.set_column(
                    table.column_names.index("label"), "label", pc.if_else(keep, table["label"], DROP)
                )
            return table.append_column(PROBLEM, pa.array(problems, pa.string()))
        return table if keep.false_count == 0 else table.filter(keep)

    def _on_bad_row(self, problem: str, label_cell: str | None) -> None:
        self._reject(problem, None if label_cell is None else self._rules.label(label_cell))

    def _reject(self, problem: str, label: str | None, *, is_label: bool = False) -> None:
        """Stop at a bad row, or count it. `is_label` says that the fault is its label."""
        if not self.options.skip_bad_rows:
            raise InputError(
                f"{problem} {self._rules.advice() if is_label else self._advice_on_skipping(label)}".strip()
            )
        if not self.bad:
            self._first_problem = problem, is_label
        self.bad += 1
        if label and (label[:100] in self._skipped or len(self._skipped) < 10 * MAX_LABELS):
            self._skipped[label[:100]] += 1

    def _advice_on_skipping(self, label: str | None) -> str:
        """Offer to skip bad rows only where that leaves rows with the bad one's label."""
        with suppress(InputError):
            for chunk in sample_of(self._chunks()):
                good = chunk.table.filter(cell_rules.usable(chunk.table))
                cells = good["label"].unique().to_pylist() if label else ()
                if any(self._rules.label(cell, chunk.class_names) == label for cell in cells) or (good and not label):
                    return "To skip such rows, set data.skip_bad_rows=true (--skip-bad-rows)."
        return f"No usable row was found with the label {label[:60]!r}." if label else ""

    def _label_notices(self) -> Iterator[str]:
        if not (self._wanted.labelled and self._kept):
            return
        yield from self._rules.notices(self._kept)
        counts = self._rules.counts
        if counts.is_common(counts.markers) and not self._with_unlabelled:
            yield counts.notice()
        kept = {label[:100] for label in self._kept}
        if lost := [(label, count) for label, count in self._skipped.most_common() if label not in kept]:
            which = ", ".join(f"{label[:40]!r} ({counted(count, 'row')})" for label, count in lost[:8])
            more = f" and {len(lost) - 8:,} more" if len(lost) > 8 else ""
            yield f"skipping bad rows dropped every row with the label {which}{more}."
        first = next(iter(self._kept))
        if not self.options.header and self._kept[first] == 1 and self._kept.total() > 10 * len(self._kept):
            yield (
                f"only the first row has the label {shown([first])}. If that row is a header, leave out "
                "data.header=false (--no-header)."
            )

    def _why_empty(self) -> str:
        if self.bad:
            problem, is_label = self._first_problem
            counts = f"{self.bad:,} bad, {self.unlabelled:,} unlabelled"
            return f"has no usable rows ({counts}). The first bad one is {problem}" + (
                f" {self._rules.advice()}" if is_label else ""
            )
        if self.unlabelled:
            dropped = ", or is dropped by data.labels (--labels)," if isinstance(self.options.labels, dict) else ""
            return f"has no labelled rows: the label is '-', -1 or empty{dropped} in all {self.unlabelled:,}."
        return "has no rows."


def _column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    if name not in table.column_names:
        return pa.repeat("", len(table))
    if name == GROUP:
        groups = pc.utf8_trim_whitespace(table[name])
        return pc.if_else(pc.equal(groups, ""), None, groups)
    return pc.utf8_trim_whitespace(table[name]) if name.startswith(SLICE) else table[name]
