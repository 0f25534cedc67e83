"""The options for reading a data set. A recipe has them under `data`, and other commands take them as flags."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from nli_dist.config.base import Settings
from nli_dist.labels import LETTERS, MAX_LABELS, canonical, label_mapping


class Columns(Settings):
    """The names of a set's columns, where they differ from the usual ones. `a.b` names a nested field."""

    premise: str | None = None
    """The column with the premise. By default, it is found by a usual name, such as `premise` or `sentence1`."""
    hypothesis: str | None = None
    """The column with the hypothesis. By default, it is found by a usual name, such as `hypothesis` or `sentence2`."""
    label: str | None = None
    """The column with the label. By default, it is found by a usual name, such as `gold_label` or `label`."""
    id: str | None = None
    """The column that identifies a row in outputs. By default, it is found by a usual name, such as `id` or `pairID`.
    Without one, a row's id is its position, from 1."""
    weight: str | None = None
    """The column with each training row's weight in the loss, a number from 0 up. By default, every row has the weight
    1."""
    group: str | None = None
    """A column whose value is the same for rows that belong together, such as the rows about one document. Hold-outs,
    folds and intervals keep a group together. By default, a group is the rows that share a premise, or a hypothesis if
    hypotheses often repeat."""


class ReadOptions(Settings):
    """How the rows of a data set are read."""

    columns: Columns = Columns()
    """The names of the columns, where they differ from the usual ones. `a.b` names the field `b` inside the column
    `a`."""
    labels: tuple[str, ...] | dict[str, str] | None = None
    """A list of the labels, or a mapping that renames the file's labels. With a list, the integer label i means its
    item i, counted from 0, unless the file has `ClassLabel` metadata. In a mapping, the new name `-` or null drops
    those rows."""
    header: bool = True
    """Whether a CSV, TSV or xlsx file has a header row. Without one, its columns are named 1, 2, 3 and so on."""
    encoding: str = "utf-8"
    """The encoding of text files, such as `cp1252`. It is never guessed."""
    skip_bad_rows: bool = False
    """Whether to skip and count bad rows, such as those with an empty text or an unknown label. By default, a bad row
    stops the command."""

    def over(self, shared: "ReadOptions") -> "ReadOptions":
        """Return `shared`, overridden by the options that were set in this object. Columns are overridden one by
        one."""
        overrides = {name: getattr(self, name) for name in self.model_fields_set & ReadOptions.model_fields.keys()}
        columns = shared.columns.model_copy(update=self.columns.model_dump(exclude_unset=True))
        return shared.model_copy(update=overrides | {"columns": columns})

    def without(self, *roles: str) -> "ReadOptions":
        """Return a copy in which these fields of `columns`, such as "weight", are unset."""
        return self.model_copy(update={"columns": self.columns.model_copy(update=dict.fromkeys(roles))})

    @field_validator("labels", mode="before")
    @classmethod
    def _normalise_mapping(cls, labels: Any) -> Any:
        if isinstance(labels, str | int | float):
            raise ValueError("give a list such as [a, b], or a mapping such as {A: a, B: b}.")
        return (label_mapping(labels) or None) if isinstance(labels, Mapping) else labels

    @field_validator("labels")
    @classmethod
    def _normalise_list(
        cls, labels: tuple[str, ...] | dict[str, str] | None
    ) -> tuple[str, ...] | dict[str, str] | None:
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
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding. Common ones are utf-8, utf-16 and cp1252.") from None
        return encoding
