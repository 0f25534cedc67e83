"""How to read a user's file. Training takes these under `data.`, and other commands as flags."""

from pydantic import field_validator

from nli_dist.config.base import Settings
from nli_dist.labels import LETTERS, MAX_LABELS, canonical


class Columns(Settings):
    """Column names, for files that do not use the usual ones."""

    premise: str | None = None
    hypothesis: str | None = None
    label: str | None = None
    id: str | None = None


class ReadOptions(Settings):
    columns: Columns = Columns()
    labels: tuple[str, ...] | None = None
    """The label set. A bare integer i means `labels[i]`, unless the file's own `ClassLabel` metadata says."""
    encoding: str = "utf-8"
    skip_bad_rows: bool = False

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if labels is None:
            return None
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
