"""What a set's label cells mean: a label, no label, or a mistake."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.config.reading import ReadOptions
from nli_dist.data.formats.base import Chunk, File
from nli_dist.errors import InputError
from nli_dist.labels import BINARY, LETTERS, MAX_LABELS, NLI, NOT_ENTAILMENT, canonical

UNLABELLED = ""
_NLI_NAMES = frozenset([*NLI, NOT_ENTAILMENT])
_INTEGER = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")
_DECLARE = "data.labels=[a,b,c] (--labels a,b,c)"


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
    ) -> None:
        self._declared = options.labels
        self._skips = options.skip_bad_rows
        self._known = tuple(allowed) if allowed is not None else options.labels
        self._owner = "the model's labels" if allowed is not None else "the labels in data.labels (--labels)"
        self._merges = self._known is None or set(self._known) in (set(NLI), set(BINARY))
        self._reread = reread
        self._two_way_spellings = {"entails", "entailment"} if is_scitail else {"entails"}
        self._seen: set[str] = set()
        self._first_other: tuple[File, int, str] | None = None

    def apply(self, chunk: Chunk) -> tuple[pa.Array, Callable[[int], str]]:
        """Each row's label, UNLABELLED, or null for a bad one; and a function that says why a row is bad."""
        encoded = chunk.table["label"].combine_chunks().dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        names = [self._name(cell, chunk) for cell in cells]
        self._seen |= _NLI_NAMES.intersection(names)
        if self._first_other and self._has_nli_labels:
            file, row, problem = self._first_other
            file.reject(row, problem)
        problems = [
            self._problem(cell, name, chunk, chunk.rows[pc.index(encoded.indices, i).as_py()])
            for i, (cell, name) in enumerate(zip(cells, names, strict=True))
        ]
        if "neutral" in names and "contradiction" not in self._seen and self._is_two_way:
            names = [NOT_ENTAILMENT if name == "neutral" else name for name in names]
        labels = pa.array(
            [None if problem else name for name, problem in zip(names, problems, strict=True)], pa.string()
        )
        return labels.take(encoded.indices), lambda row: problems[encoded.indices[row].as_py()] or ""

    def _spelling(self, cell: str, chunk: Chunk) -> str | None:
        """The label as the set spells it, or None for a number that stands for nothing."""
        cell = cell.strip()
        if not (match := _INTEGER.fullmatch(cell)):
            return cell
        number = int(match[1])
        if not chunk.class_names and str(number) in (self._declared or self._known or ()):
            return str(number)  # labels whose names are numbers
        if number == -1:
            return UNLABELLED
        names = chunk.class_names or self._declared or ()
        return names[number] if 0 <= number < len(names) else None

    def _name(self, cell: str, chunk: Chunk) -> str | None:
        spelling = self._spelling(cell, chunk)
        if spelling is None:
            return None
        return UNLABELLED if spelling == "-" else self._canonical(spelling)

    def _canonical(self, spelling: str) -> str:
        name = canonical(spelling)
        return LETTERS[name] if name in LETTERS and self._abbreviates else name

    @cached_property
    def _abbreviates(self) -> bool:
        """Whether e, n and c stand for NLI's labels here."""
        if self._known is not None:
            return set(self._known) <= _NLI_NAMES
        return not any(len(s) == 1 and s.isalpha() and s not in LETTERS for found in self._spellings() for s in found)

    def _problem(self, cell: str, name: str | None, chunk: Chunk, first_row: int) -> str | None:
        """Why rows with this label are bad, if they are. Raises where skipping them would not help."""
        if name == UNLABELLED:
            return None
        if name is None:
            if names := chunk.class_names or self._declared:
                return f"the label {cell.strip()} is outside 0 to {len(names) - 1} ({', '.join(names)})."
            if self._has_nli_labels:
                return f"unknown label {cell!r} among labels that are names."
            raise InputError(
                f"{chunk.file.at(first_row)}: the label {cell.strip()} is a bare number, and corpora number their "
                f"labels differently. Give the names in order from 0, as in data.labels=[{','.join(NLI)}] "
                f"(--labels {','.join(NLI)})."
            )
        unknown = f"unknown label {(name if chunk.class_names else cell)[:60]!r}"
        if self._known is not None:
            accepted = name in self._known or (self._merges and name in _NLI_NAMES)
            return None if accepted else f"{unknown}; {self._owner} are {', '.join(self._known)}."
        if name not in _NLI_NAMES:
            problem = f"{unknown} among NLI's labels; if it is meant, list every label with {_DECLARE}."
            # An error can wait until NLI's labels turn up, but a row to skip must be known now.
            if self._has_nli_labels or (self._skips and self._will_have_nli_labels):
                return problem
            self._first_other = self._first_other or (chunk.file, first_row, problem)
        self._seen.add(name)
        if len(self._seen) > MAX_LABELS:
            raise InputError(
                f"{chunk.file.at(first_row)}: the set has more than {MAX_LABELS} different labels, which is the limit. "
                "If another column holds the labels, name it with data.columns.label=NAME (--label-column NAME)."
            )
        return None

    def _spellings(self) -> Iterator[set[str]]:
        """The labels in each chunk, from the start of the set."""
        for chunk in self._reread():
            spellings = (self._spelling(cell, chunk) for cell in chunk.table["label"].unique().to_pylist())
            yield {spelling.lower() for spelling in spellings if spelling}

    @property
    def _has_nli_labels(self) -> bool:
        return len(self._seen & _NLI_NAMES) > 1

    @cached_property
    def _will_have_nli_labels(self) -> bool:
        """Whether the set has two of NLI's labels, however far down."""
        found: set[str] = set()
        for spellings in self._spellings():
            found.update(map(self._canonical, spellings))
            if len(found & _NLI_NAMES) > 1 or len(found) > MAX_LABELS:
                break
        return len(found & _NLI_NAMES) > 1

    @cached_property
    def _is_two_way(self) -> bool:
        """Whether the set is like SciTail, where "neutral" stands for all that is not "entails"."""
        if not self._merges:
            return False
        entails = False
        for spellings in self._spellings():
            if "contradiction" in map(self._canonical, spellings):
                return False
            entails = entails or bool(spellings & self._two_way_spellings)
        return entails
