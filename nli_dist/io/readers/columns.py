"""Finding the columns of a file that a reader needs.

A *role* is what a column is used for, and it is also the column's name in the reader's output: `premise`, `hypothesis`,
`label`, `id`, `weight`, `group`, `slice:NAME` or `keep:NAME`.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.read_options import Columns
from nli_dist.errors import InputError
from nli_dist.wording import argument, worded

TEXTS = ("premise", "hypothesis")
GROUP = "group"
SLICE = "slice:"
KEEP = "keep:"
HEURISTIC = f"{SLICE}heuristic"
ALTERNATIVE = "alternative:"
"""`alternative:ROLE:NAME` is a second column with a usual name for a role. It is read only to compare it with the first."""

# The names that each role's column usually has. If a file has several of them, the first in this list is used.
USUAL_NAMES = {
    "premise": ("premise", "sentence1", "sentence_a", "text_a", "text1", "question1", "context", "evidence"),
    "hypothesis": ("hypothesis", "sentence2", "sentence_b", "text_b", "text2", "question2", "claim"),
    "label": ("gold_label", "label", "entailment_judgment", "entailment_label", "gold", "labels", "is_duplicate"),
    "id": ("id", "pairID", "uid", "guid", "idx", "index"),
}
_OF_ANSWERS = {"premise": ("passages",), "hypothesis": ("answer",)}
"""The names that come first when a set is read as answers and their passages."""

# The numerical-reasoning stress test has plain sentences under this header. In any other file these columns are parses.
_MISNAMED = ["goldlabel", "sentence1binaryparse", "sentence2binaryparse"]
_FILLER = re.compile(r"[\s_\-\ufeff]")

Field = tuple[str, ...]
"""The keys that lead to a column. A nested field has more than one."""


class MissingColumn(InputError):
    """A file lacks a column that the user asked to keep or to group by. `has` is a clause that lists its columns."""

    def __init__(self, file: str, kept: str, has: str, purpose: str = "to keep") -> None:
        super().__init__(file, kept, has, purpose)
        self.file, self.kept, self.has, self.purpose = file, kept, has, purpose

    def __str__(self) -> str:
        return f"{self.file} has no column {self.kept!r} {self.purpose}; {self.has}."


class NoNamedColumn(InputError):
    """A file lacks the column that the user named for a role, such as the premise."""

    def __init__(self, message: str, role: str) -> None:
        super().__init__(message, role)
        self.message, self.role = message, role

    def __str__(self) -> str:
        return self.message


class NoLabelColumn(InputError):
    """The user named no label column, and no column of the file has one of the usual names for it."""


def plain(name: str) -> str:
    """Return a column's name in lower case, without spaces, hyphens and underscores."""
    return _FILLER.sub("", name).casefold()


def shown(names: Sequence[str]) -> str:
    """Return column names or labels as a quoted list that is short enough for a message."""
    listed = ", ".join(repr(name[:40]) for name in names[:15])
    return listed + (", ..." if len(names) > 15 else "")


def holds_json(column: str) -> bool:
    """Return whether a role's values are passed through as JSON text. This is so for the id and for kept columns."""
    return column == "id" or column.startswith(KEEP)


def user_values(table: pa.Table) -> list[dict[str, Any]]:
    """Return each row's id and kept columns as the user wrote them. The id overrides a kept column named `id`."""
    names = {name.removeprefix(KEEP): name for name in table.column_names if name.startswith(KEEP)}
    names = {"id": "id"} | names | {"id": "id"}
    columns = [json.loads(f"[{','.join(table[name].to_pylist())}]") for name in names.values()]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def slice_masks(table: pa.Table) -> dict[tuple[str, str], np.ndarray]:
    """Return a boolean mask of the rows for each slice column and each value in it."""
    masks: dict[tuple[str, str], np.ndarray] = {}
    for name in table.column_names:
        if name.startswith(SLICE):
            values, which = np.unique(table[name].fill_null("").to_numpy(), return_inverse=True)
            masks |= {(name.removeprefix(SLICE), str(value)): which == k for k, value in enumerate(values)}
    return masks


def setting_for(role: str, name: str = "NAME") -> str:
    """Return the recipe's setting and the option that name a role's column, for use in a message."""
    if role.startswith(SLICE):
        return worded("data.slices=[{}] ({})", name, argument("--slice", [name]))
    setting = f"data.columns.{role}={name}"
    return setting if role == "weight" else worded("{} ({})", setting, argument(f"--{role}-column", name))


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that a reader asks for in each file."""

    columns: Columns
    labelled: bool
    slices: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    with_unlabelled: bool = False
    """Whether rows without a label are kept for training."""
    answers: bool = False
    """Whether the hypotheses are answers to check. A premise may then be a list of passages."""

    @cached_property
    def required(self) -> tuple[str, ...]:
        """Return the roles that every file must have a column for."""
        roles = [
            *TEXTS,
            *(["label"] if self.labelled else []),
            *(["id"] if self.columns.id else []),
            *(["weight"] if self.labelled and self.columns.weight else []),
            *([GROUP] if (self.labelled or self.with_unlabelled) and self.columns.group else []),
            *(SLICE + name for name in self.slices),
            *(KEEP + name for name in self.keep),
        ]
        return tuple(dict.fromkeys(roles))

    @property
    def depth(self) -> int:
        """Return the deepest level of nesting that the user's column names, such as `a.b`, can refer to."""
        return 1 + max((self.given(role) or "").count(".") for role in self.required)

    def numbered(self) -> "ColumnRequest":
        """Return the request for a file without a header. Columns 1 to 3 default to the premise, hypothesis and label."""
        numbers = {role: self.given(role) or str(i) for i, role in enumerate([*TEXTS, "label"], 1)}
        return replace(self, columns=self.columns.model_copy(update=numbers))

    def given(self, role: str) -> str | None:
        """Return the column name that the user gave for a role, if any."""
        return role.partition(":")[2] if role.startswith((SLICE, KEEP)) else getattr(self.columns, role)

    def takes_list(self, role: str) -> bool:
        return self.answers and role == "premise"

    def texts_in(self, header: Sequence[str]) -> int:
        """Count how many of the premise and hypothesis columns a row names. A header names both."""
        names = [plain(name[:1000]) for name in header]
        return sum(bool(self._matches(role, header, names)) for role in TEXTS)

    def locate(self, header: Sequence[str], file: str) -> dict[str, int]:
        """Return each role's position in `header`. Only a required role, or an ambiguous id, can raise an error."""
        names, found = [plain(name) for name in header], dict[str, int]()
        alternatives: dict[str, int] = {}
        for role in dict.fromkeys([*self.required, "id", HEURISTIC, *(["label"] if self.with_unlabelled else [])]):
            positions, *others = self._matches(role, header, names) or [[]]
            if len(positions) == 1:
                found[role] = positions[0]
            elif positions and (role in self.required or (role == "id" and not self.labelled)):
                raise InputError(f"{file} has {len(positions)} columns named {header[positions[0]]!r}. Rename one.")
            elif role in self.required:
                raise self._missing(role, header, file)
            if role != "id":
                alternatives |= {f"{ALTERNATIVE}{role}:{header[i]}": i for i, *again in others if not again}
        if found["premise"] == found["hypothesis"]:
            raise InputError(
                f"{file}: the column {header[found['premise']]!r} would be both premise and hypothesis. "
                f"Set {setting_for('premise')} and {setting_for('hypothesis')}."
            )
        used = {found[role] for role in self.required if ":" not in role}
        return found | {role: i for role, i in alternatives.items() if i not in used}

    def locate_nested(self, fields: Sequence[Field], file: str) -> dict[str, Field]:
        """Return each role's field. The name `a.b` means the field `b` inside `a`, unless a key is spelt `a.b`."""
        depths: dict[str, int] = {}
        ordered = sorted(fields, key=len)
        reachable = [field for field in ordered if depths.setdefault(".".join(field), len(field)) == len(field)]
        return {role: reachable[i] for role, i in self.locate([".".join(f) for f in reachable], file).items()}

    def _matches(self, role: str, header: Sequence[str], names: list[str]) -> list[list[int]]:
        """Return the positions in the header of each name that the role may have, with the preferred name first."""
        given = self.given(role)
        if given and given in header:
            return [[i for i, name in enumerate(header) if name == given]]
        if role in TEXTS and not given and [name for name in names if name] == _MISNAMED:
            return [[names.index(_MISNAMED[1 + TEXTS.index(role)])]]
        usual = (*(_OF_ANSWERS.get(role, ()) if self.answers else ()), *USUAL_NAMES.get(role, ()))
        candidates = map(plain, [given] if given else usual)
        return [[i for i, name in enumerate(names) if name == wanted] for wanted in candidates if wanted in names]

    def _missing(self, role: str, header: Sequence[str], file: str) -> InputError:
        has, given = f"its columns are {shown(header)}", self.given(role)
        if role.startswith(KEEP):
            return MissingColumn(file, role.removeprefix(KEEP), has)
        if role == GROUP:
            return MissingColumn(file, str(given), has, "to group its rows by")
        if role.startswith(SLICE):
            return InputError(f"{file} has no column {given!r} to slice by; {has}.")
        name = _OF_ANSWERS.get(role, [role])[0] if self.answers else role
        what = f"column {given!r} for the {name}" if given else f"{name} column"
        message = f"{file} has no {what}; {has}. Name it with {setting_for(role)}."
        if given:
            return NoNamedColumn(message, role)
        return NoLabelColumn(message) if role == "label" else InputError(message)


def holds_objects(file: str, role: str, field: Field, keys: Sequence[str]) -> InputError:
    """Return the error for a column that should hold text, but holds objects with these keys."""
    name = ".".join(field)
    return InputError(
        f"{file}: the column {name!r} holds objects, not text. Name one of their fields, "
        f"{shown([f'{name}.{key}' for key in keys])}, with {setting_for(role)}."
    )
