"""The one reader: any source, as a stream of checked sentence pairs."""

from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.reading import ReadOptions
from nli_dist.data import formats
from nli_dist.data.columns import SLICE, TEXTS, Wanted
from nli_dist.data.formats.base import MAX_TEXT, Chunk, File
from nli_dist.data.label_rules import UNLABELLED, LabelRules
from nli_dist.data.sources import Source
from nli_dist.errors import InputError

_DEFAULTS = ReadOptions()


class PairReader:
    """Streams a source's rows in order, as tables of 1 to 8192 rows.

    The columns are `premise`, `hypothesis`, `label` (or, if not `labelled`, `id` where the source has one), and
    `slice:NAME` for each of `slices` and for HANS's `heuristic`. All are text, but for ids stored as integers.
    `allowed` is a model's labels: any other makes a bad row.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions = _DEFAULTS,
        *,
        labelled: bool = True,
        slices: Sequence[str] = (),
        allowed: Collection[str] | None = None,
    ) -> None:
        self.source = source
        self.options = options
        self.unlabelled = 0
        """Rows dropped for having no label; final once a pass has ended."""
        self.bad = 0
        """Rows skipped under `skip_bad_rows`; final once a pass has ended."""
        self._wanted = Wanted(options.columns, labelled, tuple(slices))
        self._allowed = allowed
        self._first_problem = ""

    def __iter__(self) -> Iterator[pa.Table]:
        self.unlabelled = self.bad = 0
        rules = LabelRules(
            self.options,
            self._allowed,
            reread=lambda: self._chunks(on_bad_row=lambda _: None),
            is_scitail="scitail" in self.source.name.lower(),
        )
        schema = None
        for chunk in self._chunks(self._on_bad_row):
            if table := self._checked(chunk, rules):
                schema = schema or table.schema
                yield _conform(table, schema)
        if schema is None:
            raise InputError(f"{self.source.spec} {self._why_empty()}")

    def _chunks(self, on_bad_row: Callable[[str], None]) -> Iterator[Chunk]:
        for location in self.source.files:
            name = self.source.describe(location)
            yield from formats.read(File(location, name, self._wanted, self.options.encoding, on_bad_row))

    def _on_bad_row(self, problem: str) -> None:
        if not self.options.skip_bad_rows:
            raise InputError(f"{problem} To skip such rows, set data.skip_bad_rows=true (--skip-bad-rows).")
        if not self.bad:
            self._first_problem = problem
        self.bad += 1

    def _checked(self, chunk: Chunk, rules: LabelRules) -> pa.Table:
        table = chunk.table
        keep = pc.and_(*(_is_usable(table[role].combine_chunks()) for role in TEXTS))
        bad = pc.invert(keep)
        if self._wanted.labelled:
            labels, label_problem = rules.apply(chunk)
            table = table.set_column(table.column_names.index("label"), "label", labels)
            unlabelled = pc.equal(labels, UNLABELLED).fill_null(False)
            self.unlabelled += unlabelled.true_count
            bad = pc.and_not(pc.or_(bad, labels.is_null()), unlabelled)
            keep = pc.invert(pc.or_(bad, unlabelled))
        for i in pc.indices_nonzero(bad).to_pylist():
            chunk.file.reject(chunk.rows[i], _text_problem(table, i) or label_problem(i))
        return table if keep.false_count == 0 else table.filter(keep)

    def _why_empty(self) -> str:
        if self.bad:
            counts = f"{self.bad:,} bad, {self.unlabelled:,} unlabelled"
            return f"has no usable rows ({counts}). The first bad one is {self._first_problem}"
        if self.unlabelled:
            return f"has no labelled rows: the label is '-', -1 or empty in all {self.unlabelled:,}."
        return "has no rows."


def _is_usable(texts: pa.Array) -> pa.Array:
    length = pc.utf8_length(texts)
    return pc.and_not(pc.and_(pc.greater(length, 0), pc.less_equal(length, MAX_TEXT)), pc.utf8_is_space(texts))


def _text_problem(table: pa.Table, row: int) -> str | None:
    for role in TEXTS:
        text = table[role][row].as_py()
        if len(text) > MAX_TEXT:
            return f"the {role} has {len(text):,} characters, and the limit is {MAX_TEXT:,}."
        if not text.strip():
            return f"the {role} is empty."
    return None


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give every table the first one's columns, though a source's files may differ in the optional ones."""
    columns = {}
    for field in schema:
        if field.name not in table.column_names:
            column = pa.repeat(pa.scalar(None if field.name == "id" else "", field.type), len(table))
        elif field.name.startswith(SLICE):
            column = pc.utf8_trim_whitespace(table[field.name])
        elif field.type == pa.string() or table[field.name].null_count == len(table):
            column = table[field.name].cast(field.type)
        else:
            column = table[field.name]
        columns[field.name] = column
    return pa.table(columns)
