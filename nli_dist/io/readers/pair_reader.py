"""The reader that turns any source into a stream of checked sentence pairs."""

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
from nli_dist.config.run_format import RUN_FORMAT
from nli_dist.errors import InputError
from nli_dist.io.readers import cell_rules, formats, old_runs
from nli_dist.io.readers.column_conflicts import ColumnConflicts
from nli_dist.io.readers.columns import GROUP, HEURISTIC, KEEP, SLICE, TEXTS, USUAL_NAMES, ColumnRequest, shown
from nli_dist.io.readers.formats.base import IN_MEMORY, Chunk, File, OnBadRow, first_chunks, ignore_bad_row
from nli_dist.io.readers.formats.compression import FREE_BYTES
from nli_dist.io.readers.label_rules import UNLABELLED, LabelRules
from nli_dist.io.readers.repeated_ids import RepeatedIds, id_hashes
from nli_dist.io.readers.sources import Source
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, MAX_LABELS
from nli_dist.plurals import counted
from nli_dist.wording import argument, worded

MAX_SLICE_VALUES = 200
MAX_GROWTH = 1000
"""Once a set's rows take more than `FREE_BYTES` in memory, they may take at most this many times their files' size."""
POSITION, FILE, NUMBER, PROBLEM = "position", "file", "number", "problem"

logger = logging.getLogger("nli_dist")

_DEFAULTS = ReadOptions()


def log_notices(source: Source, notices: Iterable[str]) -> None:
    """Log a reader's notices as warnings."""
    for notice in notices:
        logger.warning("%s: %s", source.spec, notice)


@dataclass(frozen=True)
class Piece:
    """A part of a set that can be read independently: a whole file, or some of a Parquet file's row groups."""

    file: Location
    groups: range | None = None


class PairReader:
    """Streams a source's rows in order, as Arrow tables of 1 to 8192 rows.

    The tables have these columns:

    - `premise`, `hypothesis` and, if `labelled` is set, `label`.
    - `id`: the user's id, or else the row's position among the set's data rows, from 1.
    - `weight` (float32), if `labelled` is set and `options` names its column.
    - `group` (null for an empty cell), if `labelled` or `with_unlabelled` is set and `options` names its column.
    - `slice:NAME` for each of `slices`, and for HANS's `heuristic` column.
    - `keep:NAME` for each of `keep`. These values and the ids are JSON text, which `user_values` decodes.

    The counts and `notices` are final once a pass over the set has ended.

    Args:
        allowed: A model's labels. A row with any other label is a bad row.
        quiet: Do not log the notices after the first pass.
        with_unlabelled: Give rows without a label the label "-", instead of dropping them.
        every_row: Keep every row that could be split into cells, and add the columns `POSITION` (in the set), `FILE`
            (its index), `NUMBER` (in that file) and `PROBLEM` (null for a good row). A bad row gets the label "-". If
            no labels are read, a bad row is not an error.
        answers: Read the columns `answer` and `passages` as the hypothesis and the premise. See `passages.py`.
        piece: Read only this part. The meaning of its labels is still decided from the whole set.
        on_ids: Receives the hashes of the piece's ids, because only the whole set shows whether they repeat.
        bounded: Refuse a tiny file that expands to gigabytes of repeated text. Set it if rows will be held in memory.
        run_format: The format of the run that reads the set.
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
        answers: bool = False,
        piece: Piece | None = None,
        on_ids: Callable[[np.ndarray], None] | None = None,
        bounded: bool = False,
        run_format: int = RUN_FORMAT,
    ) -> None:
        self.source = source
        self.options = options
        self.unlabelled = 0
        """The number of rows that were dropped because they have no label."""
        self.bad = 0
        """The number of rows that were skipped because of `skip_bad_rows`."""
        self.notices: list[str] = []
        """Warnings for the user about how the set was read."""
        self.names: dict[str, str] = {}
        """The names that the premise, hypothesis, label, id and group columns have in the set, where it has them."""
        self.positions = 0
        """The number of data rows, including bad and unlabelled ones."""
        self.needs_whole_set = False
        """Whether this piece raised a doubt that only counts over the whole set can settle."""
        self._every_row, self._piece, self._on_ids = every_row, piece, on_ids
        self._bounded, self._rules = bounded, old_runs.reading_rules(run_format)
        self._wanted = ColumnRequest(options.columns, labelled, tuple(slices), tuple(keep), with_unlabelled, answers)
        self._allowed, self._quiet, self._with_unlabelled = allowed, quiet, with_unlabelled

    def __iter__(self) -> Iterator[pa.Table]:
        with RepeatedIds() as ids:
            yield from self._pass(self._on_ids or ids.add)
            self.notices += self.id_notices(ids)
        log_notices(self.source, () if self._quiet else self.notices)
        self._quiet = True

    def id_notices(self, ids: RepeatedIds) -> list[str]:
        return list(ids.notices(chunk.table["id"] for chunk in self._chunks()))

    def unknown_labels(self) -> list[str]:
        """Look ahead through the set, and return its labels that are not `allowed`. This reports no error."""
        return self._label_rules().unknown()

    def first_rows(self) -> Chunk | None:
        """Look ahead at the set's first rows, as they are written. This reports no error, and returns None instead."""
        with suppress(InputError):
            return next(self._chunks(), None)
        return None

    def _label_rules(self) -> LabelRules:
        return LabelRules(
            self.options, self._allowed, self._chunks, is_scitail=self.source.is_scitail, rules=self._rules
        )

    def _pass(self, on_ids: Callable[[np.ndarray], None]) -> Iterator[pa.Table]:
        """Read and check the set once, and leave its counts and notices on this reader."""
        self.unlabelled = self.bad = 0
        self._labels = self._label_rules()
        self._kept: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._first_problem: tuple[str, bool] = "", False
        self._file_notices: list[str] = []
        conflicts, columns, has_weight = ColumnConflicts(), None, False
        for chunk in self._chunks(self._on_bad_row, self._piece, is_main_pass=True):
            conflicts.add(chunk)
            if "id" in chunk.names:
                on_ids(id_hashes(chunk.table["id"]))
            if "label" in chunk.names and not self._wanted.labelled and self._rules.checks_for_losses:
                raise InputError(
                    f"{chunk.file.name} has a label column, and another file of {self.source.spec} has none. Give "
                    "them as separate sets in data.train."
                )
            self.names = self.names or {
                role: chunk.names[role] for role in (*USUAL_NAMES, GROUP) if role in chunk.names
            }
            if table := self._checked(chunk):
                columns = columns or self._columns(table)
                has_weight = has_weight or "weight" not in columns or pc.max(table["weight"]).as_py() > 0
                yield pa.table({name: _column(table, name) for name in columns})
        counts = self._labels.counts
        if self._kept and self._rules.checks_for_losses and not self._with_unlabelled:
            self._labels.check_markers(self.source.spec, self._kept)
        if columns is None or (self._every_row and self._wanted.labelled and not self._kept):
            raise InputError(f"{self.source.spec} {self._why_empty()}")
        if not has_weight:
            raise InputError(
                f"{self.source.spec}: every weight in {self.options.columns.weight!r} is 0, so no row would count."
            )
        self.needs_whole_set = any(conflicts.notices()) or counts.is_common(counts.markers, least=1)
        self.notices = [*self._file_notices, *conflicts.notices(), *self._label_notices()]

    def files(self, on_bad_row: OnBadRow = ignore_bad_row) -> list[File]:
        source = self.source
        named = [(IN_MEMORY, source.spec)] if source.table else [(file, source.describe(file)) for file in source.files]
        return [
            File(location, name, self._wanted, self.options, on_bad_row, rules=self._rules) for location, name in named
        ]

    def _chunks(
        self, on_bad_row: OnBadRow = ignore_bad_row, piece: Piece | None = None, *, is_main_pass: bool = False
    ) -> Iterator[Chunk]:
        """Yield the set's unchecked rows, each with an id. Unless `is_main_pass` is set, this only looks ahead."""
        source, before, files = self.source, 0, self.files(on_bad_row)
        size, limit = 0, self._size_limit
        if piece:
            files = [replace(file, groups=piece.groups) for file in files if file.location == piece.file][:1]
        for index, file in enumerate(files):
            for chunk in source.table.read(file) if source.table else formats.read(file):
                # Rows that the format's reader rejected are in no chunk, but they still have a position.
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
            if is_main_pass:
                where = f"in {file.location.name}, " if len(source.files) > 1 else ""
                self._file_notices += [where + notice for notice in file.notices.values()]
        if is_main_pass:
            self.positions = before

    @cached_property
    def _size_limit(self) -> float:
        if not (self._bounded and self.source.files):
            return np.inf
        return max(FREE_BYTES, MAX_GROWTH * sum(file.info().size for file in self.source.files))

    def _columns(self, first: pa.Table) -> list[str]:
        """Return the columns that every output table has, even if the source's files differ in optional columns."""
        required = self._wanted.required
        names = [*TEXTS, *(["label"] if self._wanted.labelled else []), "id"]
        names += [name for name in required if not name.startswith(KEEP)]
        if HEURISTIC in first.column_names and (not self._wanted.labelled or self._has_few_heuristics):
            names.append(HEURISTIC)
        return list(dict.fromkeys([*names, *required, *([POSITION, FILE, NUMBER, PROBLEM] if self._every_row else [])]))

    @cached_property
    def _has_few_heuristics(self) -> bool:
        """Return whether the `heuristic` column has few enough values to be a slice, as it has in HANS."""
        seen: set[int] = set()
        with suppress(InputError):  # The main pass reports this error, after any earlier one.
            for chunk in self._chunks():
                seen.update(map(hash, _column(chunk.table, HEURISTIC).unique().to_pylist()))
                if len(seen) > MAX_SLICE_VALUES:
                    return False
        return True

    def _checked(self, chunk: Chunk) -> pa.Table:
        """Return a chunk's usable rows with their labels resolved, and count or report the others."""
        table, labelled = chunk.table, self._wanted.labelled
        keep = cell_rules.usable(table)
        bad = pc.invert(keep)
        if "weight" in table.column_names:
            table = _replaced(table, "weight", cell_rules.weights(table))
        if labelled:
            labels, label_problem = self._labels.apply(chunk)
            unlabelled = pc.equal(labels, UNLABELLED).fill_null(False)
            wanted = pa.repeat(False, len(table))
            if self._with_unlabelled:
                wanted = pc.and_not(pc.and_(unlabelled, keep), self._labels.dropped(chunk))
            table = _replaced(table, "label", pc.if_else(wanted, DROP, labels))
            self.unlabelled += unlabelled.true_count - wanted.true_count
            bad = pc.and_not(pc.or_(bad, labels.is_null()), unlabelled)
            keep = pc.invert(pc.or_(bad, unlabelled))
            self._kept.update({row["values"]: row["counts"] for row in labels.filter(keep).value_counts().to_pylist()})
            keep = pc.or_(keep, wanted)
        problems: list[str | None] = [None] * (len(table) if self._every_row else 0)
        for i in pc.indices_nonzero(bad).to_pylist():
            label = self._labels.label(chunk.table["label"][i].as_py(), chunk.class_names) if labelled else None
            is_label = labelled and not labels[i].is_valid
            reason = label_problem(i) if is_label else cell_rules.problem(chunk.table, i)
            if labelled or not self._every_row:
                self._reject(f"{chunk.file.at(chunk.rows[i])}: {reason}", label, is_label=is_label)
            if self._every_row:
                problems[i] = reason
        if self._every_row:
            if labelled:
                table = _replaced(table, "label", pc.if_else(keep, table["label"], DROP))
            return table.append_column(PROBLEM, pa.array(problems, pa.string()))
        return table if keep.false_count == 0 else table.filter(keep)

    def _on_bad_row(self, problem: str, label_cell: str | None) -> None:
        self._reject(problem, None if label_cell is None else self._labels.label(label_cell))

    def _reject(self, problem: str, label: str | None, *, is_label: bool = False) -> None:
        """Raise an error for a bad row, or count it if bad rows are skipped. `is_label` means that its label is bad."""
        if not self.options.skip_bad_rows:
            raise InputError(
                f"{problem} {self._labels.advice() if is_label else self._advice_on_skipping(label)}".strip()
            )
        if not self.bad:
            self._first_problem = problem, is_label
        self.bad += 1
        if label and (label[:100] in self._skipped or len(self._skipped) < 10 * MAX_LABELS):
            self._skipped[label[:100]] += 1

    def _advice_on_skipping(self, label: str | None) -> str:
        """Suggest skipping bad rows, but only if some rows with the bad row's label would be left."""
        with suppress(InputError):
            for chunk in first_chunks(self._chunks()):
                good = chunk.table.filter(cell_rules.usable(chunk.table))
                cells = good["label"].unique().to_pylist() if label else ()
                if any(self._labels.label(cell, chunk.class_names) == label for cell in cells) or (good and not label):
                    return f"To skip such rows, set data.skip_bad_rows=true ({argument('--skip-bad-rows', True)})."
        return f"No usable row was found with the label {label[:60]!r}." if label else ""

    def _label_notices(self) -> Iterator[str]:
        if not (self._wanted.labelled and self._kept):
            return
        yield from self._labels.notices(self._kept)
        counts = self._labels.counts
        if counts.is_common(counts.markers) and not self._with_unlabelled:
            yield counts.notice()
        kept = {label[:100] for label in self._kept}
        if lost := [(label, count) for label, count in self._skipped.most_common() if label not in kept]:
            which = ", ".join(f"{label[:40]!r} ({counted(count, 'row')})" for label, count in lost[:8])
            more = f" and {len(lost) - 8:,} more" if len(lost) > 8 else ""
            yield f"skipping bad rows dropped every row with the label {which}{more}."
        first = next(iter(self._kept))
        if not self.options.header and self._kept[first] == 1 and self._kept.total() > 10 * len(self._kept):
            yield worded(
                "only the first row has the label {}. If that row is a header, leave out data.header=false ({}).",
                shown([first]),
                argument("--no-header", False),
            )

    def _why_empty(self) -> str:
        if self.bad:
            problem, is_label = self._first_problem
            counts = f"{self.bad:,} bad, {self.unlabelled:,} unlabelled"
            advice = f" {self._labels.advice()}" if is_label else ""
            return f"has no usable rows ({counts}). The first bad one is {problem}{advice}"
        if self.unlabelled:
            is_renamed = isinstance(self.options.labels, dict)
            dropped = f", or is dropped by data.labels ({argument('--labels')})," if is_renamed else ""
            return f"has no labelled rows: the label is '-', -1 or empty{dropped} in all {self.unlabelled:,}."
        return "has no rows."


def _replaced(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def _column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    if name not in table.column_names:
        return pa.repeat("", len(table))
    if name == GROUP:
        groups = pc.utf8_trim_whitespace(table[name])
        return pc.if_else(pc.equal(groups, ""), None, groups)
    return pc.utf8_trim_whitespace(table[name]) if name.startswith(SLICE) else table[name]
