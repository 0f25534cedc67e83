"""Noticing that rows which are objects rename a key part of the way through, so that a column would go empty."""

from collections.abc import Iterable, Mapping
from typing import Any

from nli_dist.errors import InputError
from nli_dist.io.readers.columns import USUAL, Field, plain
from nli_dist.io.readers.formats.base import MAX_COLUMNS, File
from nli_dist.labels import MAX_LABELS, NLI_NAMES, label_key

_LONG_RUN = 100
"""So many rows on end that lack a key and have a new one have renamed it."""
_CLOSING_RUN = 3
"""So have this many, if the file ends with them."""

Row = Mapping[Field, Any]


class ChangingKeys:
    """Watches one file's rows. A key may be absent where its value is empty, since many programs leave nulls out."""

    def __init__(self, file: File, fields: Mapping[str, Field], first_rows: Iterable[Row]) -> None:
        self._file, self._fields = file, fields
        self._watched = {role: key for role, key in fields.items() if role == "id" or role in file.wanted.required}
        self._beside: dict[str, set[Field]] = {role: set() for role in self._watched}
        """The keys that stand in rows which have the role's key, and so are not a new name for it."""
        self._runs: dict[str, tuple[int, int, Field]] = {}
        """For a role whose key the latest rows lack: the first of those rows, their number, and their new key."""
        self._labels = set(NLI_NAMES)
        self.is_settled = False
        """Whether the last row had every key, so that a row with the same keys has nothing to show."""
        for row in first_rows:
            self._learn(row)

    def check(self, number: int, row: Row) -> None:
        self._learn(row)
        self._check_late_keys(number, row)
        self.is_settled = all(key in row for key in self._watched.values())
        for role, key in self._watched.items():
            if key in row:
                self._runs.pop(role, None)
                continue
            others = [
                other
                for other, value in row.items()
                if value is not None and other not in self._fields_in_use and other != key[: len(other)]
            ]
            new = [other for other in others if other not in self._beside[role]]
            if renamed := next((other for other in new if self._is_like(role, other, row[other])), None):
                raise InputError(self._problem(number, role, renamed))
            if new:
                first, count, renamed = self._runs.get(role, (number, 0, new[0]))
                self._runs[role] = first, count + 1, renamed
                if count + 1 == _LONG_RUN:
                    self._report(role)

    def finish(self) -> None:
        for role, (_, count, _) in self._runs.items():
            if _CLOSING_RUN <= count < _LONG_RUN:
                self._report(role)

    @property
    def _fields_in_use(self) -> Iterable[Field]:
        return [key for role, key in self._watched.items() if ":" not in role]

    def _learn(self, row: Row) -> None:
        for role, key in self._watched.items():
            if key in row and len(self._beside[role]) < MAX_COLUMNS:
                self._beside[role].update(row)
        if "label" in self._watched and len(self._labels) < 2 * MAX_LABELS:
            self._labels.add(_as_label(row.get(self._watched["label"])))

    def _is_like(self, role: str, key: Field, value: Any) -> bool:
        """Whether a new key is plainly the role's: by its name, or because it holds one of the labels."""
        names = {*map(plain, USUAL.get(role, ())), plain(self._watched[role][-1])}
        is_label = role == "label" and isinstance(value, str) and _as_label(value) in self._labels - {""}
        return is_label or plain(key[-1]) in names

    def _check_late_keys(self, number: int, row: Row) -> None:
        """For columns that the file may lack, and that its first rows do lack."""
        keys = {plain(key[0]): key[0] for key, value in row.items() if len(key) == 1 and value is not None}
        for role in {"id", "label"} - self._fields.keys():
            if not (name := next((keys[usual] for usual in map(plain, USUAL[role]) if usual in keys), None)):
                continue
            advice = f'Give the first row that key too, as in "{name}": null.'
            if role == "label" and self._file.wanted.with_unlabelled:
                raise InputError(f"{self._file.at(number)}: the key {name!r} first appears here. {advice}")
            if role == "id":
                self._file.notice("late id", f"the key {name!r} first appears in row {number}, so it is not the id.")

    def _report(self, role: str) -> None:
        """The user's own columns may well come and go, and so may the label where unlabelled rows are wanted."""
        first, _, renamed = self._runs[role]
        if ":" not in role and not (role == "label" and self._file.wanted.with_unlabelled):
            raise InputError(self._problem(first, role, renamed))
        key = ".".join(self._watched[role])
        self._file.notice(role, f"from row {first}, rows lack the key {key!r} and have {'.'.join(renamed)[:40]!r}.")

    def _problem(self, number: int, role: str, renamed: Field) -> str:
        key = ".".join(self._watched[role])
        return (
            f"{self._file.at(number)}: the row lacks the key {key!r}, which other rows have, and has "
            f"{'.'.join(renamed)[:40]!r} instead. Use one key in every row, or give {key!r} the value null where "
            "it is meant to be empty."
        )


def _as_label(value: Any) -> str:
    return label_key(value[:100]) if isinstance(value, str) else ""
