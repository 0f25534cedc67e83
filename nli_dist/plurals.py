"""Counts in a sentence."""


def counted(count: int, one: str, several: str | None = None) -> str:
    """A count and the words that agree with it: "1 row", "2,048 rows", or with both forms given, "1 pair was"."""
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"
