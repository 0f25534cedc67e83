"""The rules that decide whether a label cell holds a label, no label, or a mistake."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers.columns import setting_for, shown
from nli_dist.io.readers.formats.base import Chunk, ReadingRules, first_chunks
from nli_dist.io.readers.unlabelled import MarkerCounts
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
from nli_dist.wording import argument, worded

UNLABELLED = ""
_INTEGER = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")

ClassNames = tuple[str, ...] | None
"""The names that a file's metadata gives to its integer labels, as `datasets.ClassLabel` does."""


class LabelRules:
    """Turns the label cells of one pass over a set into label names.

    `allowed` holds a model's labels, if the set is read for a model. Some decisions depend on rows further down, so
    `reread` must start a new pass over the set each time that it is called.
    """

    def __init__(
        self,
        options: ReadOptions,
        allowed: Collection[str] | None,
        reread: Callable[[], Iterator[Chunk]],
        *,
        is_scitail: bool,
        rules: ReadingRules,
    ) -> None:
        self._options = options
        self._declared = options.labels if isinstance(options.labels, tuple) else None
        self._mapping = options.labels if isinstance(options.labels, dict) else {}
        self._has_model = allowed is not None
        self._known = tuple(allowed) if allowed is not None else self._declared
        self._merges = self._known is None or set(self._known) in (set(NLI), set(BINARY))
        self._reread, self._rules = reread, rules
        self._two_way_spellings = {"entails", "entailment"} if is_scitail else {"entails"}
        self._seen: set[str] = set()
        self._first_other: str | None = None
        self._class_names: ClassNames = None
        self.counts = MarkerCounts()

    def apply(self, chunk: Chunk) -> tuple[pa.Array, Callable[[int], str]]:
        """Return each row's label, and a function that explains why a row's label is bad.

        A row without a label gets `UNLABELLED`, and a row with a bad label gets null.
        """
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
        row_labels = pa.array(labels, pa.string()).take(encoded.indices)
        return row_labels, lambda row: problems[encoded.indices[row].as_py()] or ""

    def label(self, cell: str, class_names: ClassNames = None) -> str:
        """Return the label of one cell, or the cell as it is written if it has no known meaning."""
        name = self._merged(self._name(cell, class_names))
        return as_written(cell, class_names) if name is None else name

    def dropped(self, chunk: Chunk) -> pa.Array:
        """Return which rows have a label that the user's mapping drops. Rows without a label are not among them."""
        cells = chunk.table["label"].combine_chunks()
        keys = {cell: label_key(as_written(cell, chunk.class_names)) for cell in cells.unique().to_pylist()}
        named = [
            cell
            for cell, key in keys.items()
            if DROP in (self._mapping.get(key), self._mapping.get(self._canonical(key, is_nli=False)))
        ]
        return pc.is_in(cells, pa.array(named, pa.string()))

    def unknown(self) -> list[str]:
        """Return the set's labels, as they are written, that mean nothing unless they are renamed."""
        return [value for value, name in self._values.items() if not self._accepts(name)]

    def advice(self) -> str:
        """Return advice for a set with unknown labels: the values that it has, and how to say what they mean."""
        # A mapping in data.labels would replace the user's list, so it must also name the numbers that the list names.
        unknown = [
            value
            for value, name in self._values.items()
            if not self._accepts(name) or (self._declared and _INTEGER.fullmatch(value))
        ]
        advice = f"The set has {shown(list(self._values))}. Rename labels with {_mapping_form(unknown)}"
        if self._has_model:
            return (
                f"{advice}, or the model's with {argument('--model-labels', {'A': 'B'})}. "
                "To drop a label's rows, rename it to -."
            )
        if self._known is None and not self._mapping:
            return (
                f"{advice}, where - drops the rows. If they are all correct, list them: {_list_form(['a', 'b', 'c'])}."
            )
        return f"{advice}. To drop a label's rows, rename it to -."

    def check_markers(self, spec: str, labels: Collection[str]) -> None:
        """Raise an error if a "no label" marker is probably a label. `labels` are those that a whole pass found."""
        marker = self.counts.likely_label()
        if marker is None or set(labels) == set(NLI):  # With all of NLI's labels present, it cannot be one.
            return
        values = sorted({marker, *self._values}, key=lambda value: (value != marker, len(value), value))
        raise InputError(
            f"{spec}: {self.counts.markers[marker]:,} of {self.counts.total:,} rows have the label {marker}, which usually "
            f"marks a row without one. Name every label with {_mapping_form(values)}, or give {marker} the name - to "
            "leave its rows out."
        )

    def _count(self, counts: MarkerCounts, chunk: Chunk) -> None:
        for found in chunk.table["label"].value_counts().to_pylist():
            written = as_written(found["values"], chunk.class_names)
            is_marker = (
                written in ("-1", DROP, "")
                and written not in self._mapping
                and self._spelling(written, chunk.class_names) in (UNLABELLED, DROP)
            )
            counts.add(written, found["counts"], is_marker=is_marker)

    def notices(self, labels: Collection[str]) -> Iterator[str]:
        """Yield warnings about the labels of a set. `labels` are those that a whole pass found."""
        three_way = self._known is None or "contradiction" in self._known
        if set(labels) == {"entailment", "neutral"} and three_way and "neutral" not in self._mapping.values():
            yield worded(
                "the set has entailment and neutral but no contradiction. If its neutral means any pair that is not "
                "entailed, set {}.",
                _mapping_form(["neutral"], NOT_ENTAILMENT),
            )
        if set(labels) & {"0", "1"} and self._is_zero_or_one:
            yield worded("the labels are named 0 and 1, as in the file. Name them with {}.", _mapping_form(["0", "1"]))
        names = self._class_names or ()
        if any(
            str(i) not in names and self._mapping.get(str(i)) not in (None, self._name(str(i), names))
            for i in range(len(names))
        ):
            yield worded(
                "the set's metadata already names its label numbers ({}), so the numbers in data.labels ({}) are ignored "
                "for it. To rename its labels, use those names there.",
                shown(names),
                argument("--labels"),
            )

    def _spelling(self, cell: str, class_names: ClassNames) -> str | None:
        """Return the label as the set spells it, or None for a number that has no known name."""
        cell = cell.strip()
        if not (match := _INTEGER.fullmatch(cell)):
            return cell
        number = int(match[1])
        if not class_names and str(number) in (self._declared or self._known or self._mapping.values()):
            return str(number)  # The labels' names are numbers.
        if number == -1:
            return UNLABELLED
        names = class_names or self._declared or ()
        return names[number] if 0 <= number < len(names) else None

    def _name(self, cell: str, class_names: ClassNames, *, is_nli: bool = False) -> str | None:
        """Return a cell's label after renaming. With `is_nli`, assume that the set is NLI and do not look ahead."""
        name = self._mapping.get(label_key(as_written(cell, class_names))) if self._mapping else None
        if name is None:
            spelling = self._spelling(cell, class_names)
            if spelling is None:
                key = label_key(cell)
                return key if not is_nli and key in ("0", "1") and self._is_zero_or_one else None
            name = self._canonical(spelling, is_nli)
            name = self._mapping.get(name, name) if name else name
        return UNLABELLED if name == DROP else name

    def _canonical(self, spelling: str, is_nli: bool) -> str:
        name = canonical(spelling)
        if name in LETTERS and self._abbreviates:
            return LETTERS[name]
        if (nli_name := synonym(name)) is None or name in (self._known or ()) or not self._rules.label_synonyms:
            return name
        return nli_name if is_nli or self._known is not None or self._will_have_nli_labels else name

    def _merged(self, name: str | None) -> str | None:
        """Turn "neutral" into "non-entailment" in a two-way set, and leave other labels as they are."""
        is_merged = name == "neutral" and "contradiction" not in self._seen and self._is_two_way
        return NOT_ENTAILMENT if is_merged else name

    def _accepts(self, name: str | None) -> bool:
        """Return whether a label is certainly valid, whatever the other rows hold."""
        if self._known is None:
            return name in NLI_NAMES or name in self._mapping.values()
        return name in self._known or (self._merges and name in NLI_NAMES)

    def _problem(self, cell: str, name: str | None, chunk: Chunk, first_row: int) -> str | None:
        """Return why rows with this label are bad, or None. Raise an error if skipping those rows would not help."""
        if name == UNLABELLED or self._accepts(name):
            return None
        if name is None:
            if names := chunk.class_names or self._declared:
                return f"the label {cell.strip()} is outside 0 to {len(names) - 1} ({listed(names)})."
            if self._has_nli_labels:
                return f"unknown label {cell.strip()!r}; the set's other labels are names, not numbers."
            raise InputError(
                f"{chunk.file.at(first_row)}: the label {cell.strip()} is a bare number, and corpora number their "
                f"labels differently. {self._advice_on_numbers()}"
            )
        written = as_written(cell, chunk.class_names)
        read_as = "" if canonical(written) == name else f" (read as {name[:60]!r})"
        unknown = f"unknown label {written[:60]!r}{read_as}"
        if self._known is not None:
            owner = "the model's labels" if self._has_model else "the listed labels"
            return f"{unknown}; {owner} are {listed(self._known)}."
        problem = f"{unknown} among NLI's labels."
        # An error can wait until NLI's labels appear. But whether to skip this row must be decided now.
        if self._has_nli_labels or (self._options.skip_bad_rows and self._will_have_nli_labels):
            return problem
        self._first_other = self._first_other or f"{chunk.file.at(first_row)}: {problem}"
        self._seen.add(name)
        if len(self._seen) > MAX_LABELS:
            raise InputError(
                f"{chunk.file.at(first_row)}: the set has more than {MAX_LABELS} different labels, which is the limit. "
                f"If another column holds the labels, name it with {setting_for('label')}."
            )
        return None

    def _advice_on_numbers(self) -> str:
        numbers = sorted(
            (value for value, name in self._values.items() if name is None), key=lambda n: -1 if n == DROP else int(n)
        )
        if len(numbers) > MAX_LABELS:
            return f"The column has over {MAX_LABELS} values; if another holds the labels, name it with {setting_for('label')}."
        found = f"The set has {shown(sorted(self._values, key=lambda value: (len(value), value)))}."
        if self._mapping or len(numbers) > 10 or numbers != [str(i) for i in range(max(2, len(numbers)))]:
            leave_out = " If -1 marks rows without a label, give it the name -." if "-1" in numbers else ""
            return f"{found} Name each with {_mapping_form(numbers)}.{leave_out}"
        return (
            f"{found} Give {len(numbers)} names, in order from 0, with {_list_form(['NAME'] * len(numbers))}, "
            f"or name each with {argument('--labels', dict.fromkeys(numbers, 'NAME'))}."
        )

    def _cells(self, chunks: Iterable[Chunk]) -> Iterator[tuple[str, ClassNames]]:
        """Yield the distinct label cells of each chunk, each with its file's class names."""
        for chunk in chunks:
            for cell in chunk.table["label"].unique().to_pylist():
                yield cell, chunk.class_names

    @cached_property
    def _values(self) -> dict[str, str | None]:
        """Return the set's labels as they are written, each with its name, as far as the file can be read.

        A common -1 is included, with None as its name.
        """
        found: dict[str, tuple[str, str | None]] = {}
        counts = MarkerCounts()
        with suppress(InputError):
            for chunk in first_chunks(self._reread()):
                self._count(counts, chunk)
                for cell, class_names in self._cells([chunk]):
                    written, name = as_written(cell, class_names), self._name(cell, class_names, is_nli=True)
                    if name != UNLABELLED and len(found) <= MAX_LABELS:
                        found.setdefault(label_key(written), (written, name))
                if len(found) > MAX_LABELS:
                    break
        marker = counts.likely_label(least=1) if self._rules.checks_for_losses else None
        return ({marker: None} if marker else {}) | dict(found.values())

    @cached_property
    def _abbreviates(self) -> bool:
        """Return whether e, n and c stand for NLI's labels in this set."""
        if self._known is not None and not (self._mapping and set(self._known) <= NLI_NAMES):
            return set(self._known) <= NLI_NAMES
        spellings = ((self._spelling(*found) or "").lower() for found in self._cells(self._reread()))
        return not any(len(s) == 1 and s.isalpha() and s not in LETTERS for s in spellings)

    @cached_property
    def _is_zero_or_one(self) -> bool:
        """Return whether the user named a label column of 0 and 1, and no model or setting needs their meaning."""
        is_open = self._known is None and not self._mapping and self._options.columns.label is not None
        return is_open and self._values == {"0": None, "1": None}

    @property
    def _has_nli_labels(self) -> bool:
        return len(self._seen & NLI_NAMES) > 1

    @cached_property
    def _will_have_nli_labels(self) -> bool:
        """Look ahead through the set, and return whether it has at least two of NLI's labels."""
        found: set[str | None] = set()
        for cell, class_names in self._cells(self._reread()):
            found.add(self._name(cell, class_names, is_nli=True))
            if len(found & NLI_NAMES) > 1 or len(found) > 100 * MAX_LABELS:
                break
        return len(found & NLI_NAMES) > 1

    @cached_property
    def _is_two_way(self) -> bool:
        """Return whether the set is like SciTail, where "neutral" means every pair that is not "entails"."""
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


def as_written(cell: str, class_names: ClassNames) -> str:
    """Return a cell as a user would name it. A number is replaced by its name in the file's metadata, if it has one."""
    if not (match := _INTEGER.fullmatch(cell.strip())):
        return cell.strip()
    number = int(match[1])
    return class_names[number] if class_names and 0 <= number < len(class_names) else str(number)


def _list_form(names: Sequence[str]) -> str:
    return f"data.labels=[{','.join(names)}] ({argument('--labels', names)})"


def _mapping_form(values: Sequence[str], name: str = "NAME") -> str:
    """Return the option and the recipe's setting that rename `values`, ready to be pasted."""
    keys = [value for value in values[:12] if re.fullmatch(r"[\w ./+-]{1,40}", value) and value.isprintable()] or ["A"]
    recipe = ", ".join(f"{key}: {name}" for key in keys)
    return worded("{} (data.labels: {{{}}} in a recipe)", argument("--labels", dict.fromkeys(keys, name)), recipe)
