"""What a set's label cells mean: a label, no label, or a mistake."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers.columns import setting, shown
from nli_dist.io.readers.formats.base import Chunk, sample_of
from nli_dist.io.readers.unlabelled import CellCounts
from nli_dist.labels import (
    BINARY,
    DROP,
    LETTERS,
    MAX_LABELS,
    NLI,
    NLI_NAMES,
    NOT_ENTAILMENT,
    canonical,
    label_key,
    listed,
    synonym,
)

UNLABELLED = ""
_INTEGER = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")

ClassNames = tuple[str, ...] | None


class LabelRules:
    """Names the labels of one pass over a set.

    `reread` starts another pass, for the questions that the rows so far may leave open.
    """

    def __init__(
        self,
        options: ReadOptions,
        allowed: Collection[str] | None,
        reread: Callable[[], Iterator[Chunk]],
        *,
        is_scitail: bool,
        synonyms: bool = True,
        doubts_markers: bool = True,
    ) -> None:
        self._options = options
        self._declared = options.labels if isinstance(options.labels, tuple) else None
        self._mapping = options.labels if isinstance(options.labels, dict) else {}
        self._has_model = allowed is not None
        self._known = tuple(allowed) if allowed is not None else self._declared
        self._merges = self._known is None or set(self._known) in (set(NLI), set(BINARY))
        self._reread, self._synonyms, self._doubts_markers = reread, synonyms, doubts_markers
        self._two_way_spellings = {"entails", "entailment"} if is_scitail else {"entails"}
        self._seen: set[str] = set()
        self._first_other: str | None = None
        self._class_names: ClassNames = None
        self.counts = CellCounts()

    def apply(self, chunk: Chunk) -> tuple[pa.Array, Callable[[int], str]]:
        """Each row's label, UNLABELLED, or null for a bad one; and a function that says why a row is bad."""
        encoded = chunk.table["label"].combine_chunks().dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        names = [self._name(cell, chunk.class_names) for cell in cells]
        self._seen |= NLI_NAMES.intersection(names)
        self._count(self.counts, chunk)
        self._class_names = self._class_names or chunk.class_names
        if self._first_other and self._has_nli_labels:
            raise InputError(f"{self._first_other} {self.advice()}")
        problems = [
            self._problem(cell, name, chunk, chunk.rows[pc.index(encoded.indices, i).as_py()])
            for i, (cell, name) in enumerate(zip(cells, names, strict=True))
        ]
        labels = [None if problem else self._merged(name) for name, problem in zip(names, problems, strict=True)]
        return pa.array(labels, pa.string()).take(
            encoded.indices
        ), lambda row: problems[encoded.indices[row].as_py()] or ""

    def label(self, cell: str, class_names: ClassNames = None) -> str:
        """What one cell's rows count as: its label, or else the cell as it is written."""
        name = self._merged(self._name(cell, class_names))
        return _written(cell, class_names) if name is None else name

    def dropped(self, chunk: Chunk) -> pa.Array:
        """Which rows have a label that the user's mapping drops, as opposed to having none."""
        cells = chunk.table["label"].combine_chunks()
        keys = {cell: label_key(_written(cell, chunk.class_names)) for cell in cells.unique().to_pylist()}
        named = [
            cell
            for cell, key in keys.items()
            if DROP in (self._mapping.get(key), self._mapping.get(self._canonical(key, is_nli=False)))
        ]
        return pc.is_in(cells, pa.array(named, pa.string()))

    def advice(self) -> str:
        """For a set with labels that cannot be used: the values that it has, and how to say what they mean."""
        # A mapping would take the place of a list, so it must also name the numbers that the list does.
        unknown = [
            value
            for value, name in self._values.items()
            if not self._accepts(name) or (self._declared and _INTEGER.fullmatch(value))
        ]
        advice = f"The set has {shown(list(self._values))}. Rename labels with {_mapping_form(unknown)}"
        if self._has_model:
            return f"{advice}, or the model's with --model-labels A=B. The name - drops a label's rows."
        if self._known is None and not self._mapping:
            return f"{advice}, where - drops the rows; or, if all are meant, list them: data.labels=[a,b,c] (--labels a,b,c)."
        return f"{advice}. The name - drops a label's rows."

    def check_markers(self, spec: str, labels: Collection[str]) -> None:
        """At the end of a pass that found `labels`: refuse to leave out the rows of a likely label."""
        marker = self.counts.likely_label()
        if marker is None or set(labels) == set(NLI):  # then nothing is left for it to mean
            return
        values = sorted({marker, *self._values}, key=lambda value: (value != marker, len(value), value))
        raise InputError(
            f"{spec}: {self.counts.markers[marker]:,} of {self.counts.total:,} rows have the label {marker}, which usually "
            f"marks a row without one. Name every label with {_mapping_form(values)}, or give {marker} the name - to "
            "leave its rows out."
        )

    def _count(self, counts: CellCounts, chunk: Chunk) -> None:
        for found in chunk.table["label"].value_counts().to_pylist():
            written = _written(found["values"], chunk.class_names)
            is_marker = (
                written in ("-1", DROP, "")
                and written not in self._mapping
                and self._spelling(written, chunk.class_names) in (UNLABELLED, DROP)
            )
            counts.add(written, found["counts"], is_marker=is_marker)

    def notices(self, labels: Collection[str]) -> Iterator[str]:
        """What the user should know about a set whose rows turned out to have `labels`."""
        three_way = self._known is None or "contradiction" in self._known
        if set(labels) == {"entailment", "neutral"} and three_way and "neutral" not in self._mapping.values():
            yield (
                "the set has entailment and neutral but no contradiction. If its neutral means any pair that is not "
                f"entailed, set {_mapping_form(['neutral'], NOT_ENTAILMENT)}."
            )
        if set(labels) & {"0", "1"} and self._is_zero_or_one:
            yield f"the labels are named 0 and 1, as in the file. Name them with {_mapping_form(['0', '1'])}."
        names = self._class_names or ()
        if any(
            str(i) not in names and self._mapping.get(str(i)) not in (None, self._name(str(i), names))
            for i in range(len(names))
        ):
            yield (
                f"the set names its own numbers ({shown(names)}), so the numbers in data.labels (--labels) are not "
                "used for it. To rename its labels, write their names there."
            )

    def _spelling(self, cell: str, class_names: ClassNames) -> str | None:
        """The label as the set spells it, or None for a number that stands for nothing."""
        cell = cell.strip()
        if not (match := _INTEGER.fullmatch(cell)):
            return cell
        number = int(match[1])
        if not class_names and str(number) in (self._declared or self._known or self._mapping.values()):
            return str(number)  # labels whose names are numbers
        if number == -1:
            return UNLABELLED
        names = class_names or self._declared or ()
        return names[number] if 0 <= number < len(names) else None

    def _name(self, cell: str, class_names: ClassNames, *, is_nli: bool = False) -> str | None:
        """A cell's label. `is_nli` takes the set for one of NLI, and so asks nothing of its other rows."""
        name = self._mapping.get(label_key(_written(cell, class_names))) if self._mapping else None
        if name is None:
            spelling = self._spelling(cell, class_names)
            if spelling is None:
                return (
                    label_key(cell) if not is_nli and label_key(cell) in ("0", "1") and self._is_zero_or_one else None
                )
            name = self._canonical(spelling, is_nli)
            name = self._mapping.get(name, name) if name else name
        return UNLABELLED if name == DROP else name

    def _canonical(self, spelling: str, is_nli: bool) -> str:
        name = canonical(spelling)
        if name in LETTERS and self._abbreviates:
            return LETTERS[name]
        if (nli_name := synonym(name)) is None or name in (self._known or ()) or not self._synonyms:
            return name
        return nli_name if is_nli or self._known is not None or self._will_have_nli_labels else name

    def _merged(self, name: str | None) -> str | None:
        is_merged = name == "neutral" and "contradiction" not in self._seen and self._is_two_way
        return NOT_ENTAILMENT if is_merged else name

    def _accepts(self, name: str | None) -> bool:
        """Whether a label is sure to be meant."""
        if self._known is None:
            return name in NLI_NAMES or name in self._mapping.values()
        return name in self._known or (self._merges and name in NLI_NAMES)

    def _problem(self, cell: str, name: str | None, chunk: Chunk, first_row: int) -> str | None:
        """Why rows with this label are bad, if they are. Raises where skipping them would not help."""
        if name == UNLABELLED or self._accepts(name):
            return None
        if name is None:
            if names := chunk.class_names or self._declared:
                return f"the label {cell.strip()} is outside 0 to {len(names) - 1} ({listed(names)})."
            if self._has_nli_labels:
                return f"unknown label {cell.strip()!r} among labels that have names."
            raise InputError(
                f"{chunk.file.at(first_row)}: the label {cell.strip()} is a bare number, and corpora number their "
                f"labels differently. {self._advice_on_numbers()}"
            )
        written = _written(cell, chunk.class_names)
        unknown = f"unknown label {written[:60]!r}" + (
            "" if canonical(written) == name else f" (read as {name[:60]!r})"
        )
        if self._known is not None:
            owner = "the model's labels" if self._has_model else "the labels in data.labels (--labels)"
            return f"{unknown}; {owner} are {listed(self._known)}."
        problem = f"{unknown} among NLI's labels."
        # An error can wait until NLI's labels turn up, but a row to skip must be known now.
        if self._has_nli_labels or (self._options.skip_bad_rows and self._will_have_nli_labels):
            return problem
        self._first_other = self._first_other or f"{chunk.file.at(first_row)}: {problem}"
        self._seen.add(name)
        if len(self._seen) > MAX_LABELS:
            raise InputError(
                f"{chunk.file.at(first_row)}: the set has more than {MAX_LABELS} different labels, which is the limit. "
                f"If another column holds the labels, name it with {setting('label')}."
            )
        return None

    def _advice_on_numbers(self) -> str:
        numbers = sorted(
            (value for value, name in self._values.items() if name is None), key=lambda n: -1 if n == DROP else int(n)
        )
        if len(numbers) > MAX_LABELS:
            return f"The column has over {MAX_LABELS} values; if another holds the labels, name it with {setting('label')}."
        found = f"The set has {shown(sorted(self._values, key=lambda value: (len(value), value)))}."
        if self._mapping or len(numbers) > 10 or numbers != [str(i) for i in range(max(2, len(numbers)))]:
            leave_out = " If -1 marks rows without a label, give it the name -." * ("-1" in numbers)
            return f"{found} Name each with {_mapping_form(numbers)}.{leave_out}"
        names = ",".join(["NAME"] * len(numbers))
        return (
            f"{found} Give {len(numbers)} names, in order from 0, with data.labels=[{names}] (--labels {names}), "
            f"or name each with --labels {','.join(f'{number}=NAME' for number in numbers)}."
        )

    def _cells(self, chunks: Iterator[Chunk]) -> Iterator[tuple[str, ClassNames]]:
        """The different label cells of each chunk."""
        for chunk in chunks:
            for cell in chunk.table["label"].unique().to_pylist():
                yield cell, chunk.class_names

    @cached_property
    def _values(self) -> dict[str, str | None]:
        """The set's labels as it writes them, each with its name. A fault further down the file ends the list.

        A common -1 is among them, as a number that stands for nothing yet.
        """
        found: dict[str, tuple[str, str | None]] = {}
        counts = CellCounts()
        with suppress(InputError):
            for chunk in sample_of(self._reread()):
                self._count(counts, chunk)
                for cell, class_names in self._cells(iter([chunk])):
                    written, name = _written(cell, class_names), self._name(cell, class_names, is_nli=True)
                    if name != UNLABELLED and len(found) <= MAX_LABELS:
                        found.setdefault(label_key(written), (written, name))
                if len(found) > MAX_LABELS:
                    break
        marker = counts.likely_label(least=1) if self._doubts_markers else None
        return ({marker: None} if marker else {}) | dict(found.values())

    @cached_property
    def _abbreviates(self) -> bool:
        """Whether e, n and c stand for NLI's labels here."""
        if self._known is not None and not (self._mapping and set(self._known) <= NLI_NAMES):
            return set(self._known) <= NLI_NAMES
        spellings = ((self._spelling(*found) or "").lower() for found in self._cells(self._reread()))
        return not any(len(s) == 1 and s.isalpha() and s not in LETTERS for s in spellings)

    @cached_property
    def _is_zero_or_one(self) -> bool:
        """Whether the user chose a column of 0 and 1, and nothing has to know what they mean."""
        is_open = self._known is None and not self._mapping and self._options.columns.label is not None
        return is_open and self._values == {"0": None, "1": None}

    @property
    def _has_nli_labels(self) -> bool:
        return len(self._seen & NLI_NAMES) > 1

    @cached_property
    def _will_have_nli_labels(self) -> bool:
        """Whether the set has two of NLI's labels, however far down."""
        found: set[str | None] = set()
        for cell, class_names in self._cells(self._reread()):
            found.add(self._name(cell, class_names, is_nli=True))
            if len(found & NLI_NAMES) > 1 or len(found) > 100 * MAX_LABELS:
                break
        return len(found & NLI_NAMES) > 1

    @cached_property
    def _is_two_way(self) -> bool:
        """Whether the set is like SciTail, where "neutral" stands for all that is not "entails"."""
        if not self._merges or "neutral" in self._mapping.values():
            return False
        entails = False
        for cell, class_names in self._cells(self._reread()):
            name = self._name(cell, class_names, is_nli=True)
            if name in ("contradiction", NOT_ENTAILMENT):
                return False
            spelling = (self._spelling(cell, class_names) or "").lower()
            entails = entails or (name == "entailment" and spelling in self._two_way_spellings)
        return entails


def _written(cell: str, class_names: ClassNames) -> str:
    """A cell as a user would name it: a number by the name that the file's own metadata gives it."""
    if not (match := _INTEGER.fullmatch(cell.strip())):
        return cell.strip()
    number = int(match[1])
    return class_names[number] if class_names and 0 <= number < len(class_names) else str(number)


def _mapping_form(values: Sequence[str], name: str = "NAME") -> str:
    """The setting that renames `values`, to be pasted into a shell or a recipe."""
    keys = [value for value in values[:12] if re.fullmatch(r"[\w ./+-]{1,40}", value) and value.isprintable()] or ["A"]
    flag, recipe = ",".join(f"{key}={name}" for key in keys), ", ".join(f"{key}: {name}" for key in keys)
    return f"--labels {shlex.quote(flag)} (data.labels: {{{recipe}}} in a recipe)"
