"""A check for JSON objects or dicts that rename a key partway through a file, which would leave a column empty."""

from collections.abc import Iterable, Mapping
from typing import Any

from nli_dist.errors import InputError
from nli_dist.io.readers.columns import USUAL_NAMES, Field, plain
from nli_dist.io.readers.formats.base import MAX_COLUMNS, File
from nli_dist.labels import MAX_LABELS, NLI_NAMES, label_key

_LONG_RUN = 100
"""If this many consecutive rows lack a key and have a new one, the key is taken to be renamed."""
_CLOSING_RUN = 3
"""This many such rows are enough if they are the last rows of the file."""

Row = Mapping[Field, Any]


class ChangingKeys:
    """Checks the rows of one file. A key that is merely absent is allowed, because many programs leave out nulls."""

    def __init__(self, file: File, fields: Mapping[str, Field], first_rows: Iterable[Row]) -> None:
        self._file, self._fields = file, fields
        self._watched = {role: key for role, key in fields.items() if role == "id" or role in file.wanted.required}
        self._beside: dict[str, set[Field]] = {role: set() for role in self._watched}
        """For each role, the keys seen in the same row as its key. These cannot be a new name for it."""
        self._runs: dict[str, tuple[int, int, Field]] = {}
        """For each role whose key the latest rows lack: the first such row, how many there are, and their new key."""
        self._labels = set(NLI_NAMES)
        self.is_settled = False
        """Whether the last row had every key. If so, a following row with the same keys needs no check."""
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
        """Return whether a new key clearly belongs to the role, by its name or because its value is a known label."""
        names = {*map(plain, USUAL_NAMES.get(role, ())), plain(self._watched[role][-1])}
        is_label = role == "label" and isinstance(value, str) and _as_label(value) in self._labels - {""}
        return is_label or plain(key[-1]) in names

    def _check_late_keys(self, number: int, row: Row) -> None:
        """Report an optional id or label key that appears in this row but was absent from the first rows."""
        keys = {plain(key[0]): key[0] for key, value in row.items() if len(key) == 1 and value is not None}
        for role in {"id", "label"} - self._fields.keys():
            if not (name := next((keys[usual] for usual in map(plain, USUAL_NAMES[role]) if usual in keys), None)):
                continue
            advice = f'Give the first row that key too, as in "{name}": null.'
            if role == "label" and self._file.wanted.with_unlabelled:
                raise InputError(f"{self._file.at(number)}: the key {name!r} first appears here. {advice}")
            if role == "id":
                self._file.notice("late id", f"the key {name!r} first appears in row {number}, so it is not the id.")

    def _report(self, role: str) -> None:
        """Raise an error for a renamed key. Only warn for a kept or slice column, or for a label that is optional."""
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
