"""Which of a file's columns hold the premise, the hypothesis, the label, the id and the slices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nli_dist.config.reading import Columns
from nli_dist.errors import InputError

TEXTS = ("premise", "hypothesis")
SLICE = "slice:"

# Where a file has several of a role's names, the first wins.
USUAL = {
    "premise": ("premise", "sentence1", "sentence_a", "text_a", "text1", "question1", "context", "evidence"),
    "hypothesis": ("hypothesis", "sentence2", "sentence_b", "text_b", "text2", "question2", "claim"),
    "label": ("gold_label", "label", "entailment_judgment", "entailment_label", "gold", "labels", "is_duplicate"),
    "id": ("id", "pairID", "uid", "guid", "idx", "index"),
}

# The numerical-reasoning stress test has plain sentences under this header. In any other file these columns are parses.
_MISNAMED = ["goldlabel", "sentence1binaryparse", "sentence2binaryparse"]


def plain(name: str) -> str:
    """A column's name without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]", "", name).casefold()


def shown(names: Sequence[str]) -> str:
    """Column names, cut to fit in a message."""
    listed = ", ".join(repr(name[:40]) for name in names[:15])
    return listed + (", ..." if len(names) > 15 else "")


@dataclass(frozen=True)
class Wanted:
    """The columns that a reader asks of each file."""

    columns: Columns
    labelled: bool
    slices: tuple[str, ...]

    def texts_in(self, header: Sequence[str]) -> int:
        """How many of the two text columns a row names: 2 for a header."""
        return sum(bool(self._positions(role, header)) for role in TEXTS)

    def locate(self, header: Sequence[str], file: str) -> dict[str, int]:
        """Each output column's position in `header`."""
        roles = [*TEXTS, "label" if self.labelled else "id", *(SLICE + name for name in self.slices)]
        found = {}
        for role in dict.fromkeys([*roles, f"{SLICE}heuristic"]):
            positions = self._positions(role, header)
            if len(positions) > 1:
                raise InputError(f"{file} has {len(positions)} columns named {header[positions[0]]!r}. Rename one.")
            if positions:
                found[role] = positions[0]
            elif role in roles and (role != "id" or self.columns.id):
                raise self._missing(role, header, file)
        if found["premise"] == found["hypothesis"]:
            raise InputError(
                f"{file}: the column {header[found['premise']]!r} would be both premise and hypothesis. "
                f"Set {_setting('premise')} and {_setting('hypothesis')}."
            )
        return found

    def _given(self, role: str) -> str | None:
        if role.startswith(SLICE):
            return role.removeprefix(SLICE)
        return getattr(self.columns, role)

    def _positions(self, role: str, header: Sequence[str]) -> list[int]:
        given = self._given(role)
        if given and given in header:
            return [i for i, name in enumerate(header) if name == given]
        names = [plain(name) for name in header]
        if role in TEXTS and not given and [name for name in names if name] == _MISNAMED:
            return [names.index(_MISNAMED[1 + TEXTS.index(role)])]
        for candidate in [given] if given else USUAL[role]:
            if positions := [i for i, name in enumerate(names) if name == plain(candidate)]:
                return positions
        return []

    def _missing(self, role: str, header: Sequence[str], file: str) -> InputError:
        has = f"its columns are {shown(header)}"
        if role.startswith(SLICE):
            return InputError(f"{file} has no column {self._given(role)!r} to slice by; {has}.")
        what = f"column {given!r} for the {role}" if (given := self._given(role)) else f"{role} column"
        return InputError(f"{file} has no {what}; {has}. Name it with {_setting(role)}.")


def _setting(role: str) -> str:
    return f"data.columns.{role}=NAME (--{role}-column NAME)"
