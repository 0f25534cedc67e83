"""Singular and plural forms for counts in messages."""


def counted(count: int, one: str, several: str | None = None) -> str:
    """Return a count with its noun, such as "1 row" or "2,048 rows". Pass `several` if the plural is not `one` +
    "s"."""
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"
