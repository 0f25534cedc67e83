"""How to read a user's file. Training takes these under `data.`, and other commands as flags."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from nli_dist.config.base import Settings
from nli_dist.labels import LETTERS, MAX_LABELS, canonical, label_mapping


class Columns(Settings):
    """Column names, for files that do not use the usual ones. `a.b` names a nested field."""

    premise: str | None = None
    hypothesis: str | None = None
    label: str | None = None
    id: str | None = None
    weight: str | None = None
    """How much each row counts in training. This column has no usual name."""
    group: str | None = None
    """Rows with the same value here belong together, such as those about one document. It has no usual name either."""


class ReadOptions(Settings):
    columns: Columns = Columns()
    labels: tuple[str, ...] | dict[str, str] | None = None
    """The label set, or a mapping from the file's spellings to labels, in which "-" drops the rows.

    With a list, a bare integer i means `labels[i]`, unless the file's own `ClassLabel` metadata says.
    """
    header: bool = True
    """Whether a CSV, TSV or xlsx file has a header. Without one, its columns are named 1, 2, 3..."""
    encoding: str = "utf-8"
    skip_bad_rows: bool = False

    def over(self, shared: "ReadOptions") -> "ReadOptions":
        """`shared`, with the settings that were given here in place of its. Columns are replaced one by one."""
        own = {name: getattr(self, name) for name in self.model_fields_set & ReadOptions.model_fields.keys()}
        columns = shared.columns.model_copy(update=self.columns.model_dump(exclude_unset=True))
        return shared.model_copy(update=own | {"columns": columns})

    def without(self, *roles: str) -> "ReadOptions":
        """The same settings, with no column named for these roles."""
        return self.model_copy(update={"columns": self.columns.model_copy(update=dict.fromkeys(roles))})

    @field_validator("labels", mode="before")
    @classmethod
    def _mapping(cls, labels: Any) -> Any:
        if isinstance(labels, str | int | float):
            raise ValueError("give a list such as [a, b], or a mapping such as {A: a, B: b}.")
        return (label_mapping(labels) or None) if isinstance(labels, Mapping) else labels

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: tuple[str, ...] | dict[str, str] | None) -> tuple[str, ...] | dict[str, str] | None:
        if not isinstance(labels, tuple):
            return labels
        names = tuple(canonical(name) for name in labels)
        if set(names) <= set(LETTERS):
            names = tuple(LETTERS[name] for name in names)
        if len(set(names)) != len(names) or not 2 <= len(names) <= MAX_LABELS:
            raise ValueError(f"give 2 to {MAX_LABELS} different names.")
        return names

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding. Common ones are utf-8, utf-16 and cp1252.") from None
        return encoding
