"""The cells that mean "no label", and what to do when there are so many that they may be a label after all."""

from collections import Counter
from collections.abc import Collection

COMMON_SHARE = 0.05
"""SNLI, which has more unlabelled rows than most corpora, has under 2%."""
LEAST_ROWS = 3


class CellCounts:
    """How many rows have each label as it is written, and how many of them were left out as unlabelled."""

    def __init__(self) -> None:
        self.total = 0
        self.markers: Counter[str] = Counter()
        self.has_numbers = self.has_plus = False

    def add(self, written: str, count: int, *, is_marker: bool) -> None:
        self.total += count
        if is_marker:
            self.markers[written] += count
        else:
            self.has_numbers |= written.removeprefix("-").isdecimal()
            self.has_plus |= written == "+"

    def is_common(self, markers: Collection[str], least: int = LEAST_ROWS) -> bool:
        return sum(self.markers[marker] for marker in markers) >= max(least, COMMON_SHARE * self.total)

    def likely_label(self, least: int = LEAST_ROWS) -> str | None:
        """A common marker that fits in with the set's labels: -1 among numbers, or - beside +."""
        fitting = ["-1"] * self.has_numbers + ["-"] * self.has_plus
        return next((marker for marker in fitting if self.is_common([marker], least)), None)

    def notice(self) -> str:
        cells = ", ".join(
            f"{f'{marker!r}' if marker else 'empty'} in {count:,}" for marker, count in self.markers.most_common()
        )
        return (
            f"{self.markers.total():,} of {self.total:,} rows have no label and are left out (the label is {cells}). "
            "If that stands for a label, name it in data.labels (--labels)."
        )
