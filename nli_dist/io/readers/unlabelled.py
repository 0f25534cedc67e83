"""Counts of the markers that mean "no label" (-1, - or an empty cell), to notice one that may really be a label."""

from collections import Counter
from collections.abc import Collection

from nli_dist.wording import argument, worded

COMMON_SHARE = 0.05
"""A marker is common if this share of the rows have it. SNLI, with unusually many unlabelled rows, has under 2%."""
MIN_ROWS = 3
"""A marker must also be in this many rows to be common."""


class MarkerCounts:
    """Counts a set's rows, and how many of them were left out because of each marker."""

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

    def is_common(self, markers: Collection[str], least: int = MIN_ROWS) -> bool:
        return sum(self.markers[marker] for marker in markers) >= max(least, COMMON_SHARE * self.total)

    def likely_label(self, least: int = MIN_ROWS) -> str | None:
        """Return a common marker that looks like one of the set's labels, if any: -1 among numbers, or - beside +."""
        fits = {"-1": self.has_numbers, "-": self.has_plus}
        return next((marker for marker in fits if fits[marker] and self.is_common([marker], least)), None)

    def notice(self) -> str:
        cells = ", ".join(
            f"{repr(marker) if marker else 'empty'} in {count:,}" for marker, count in self.markers.most_common()
        )
        found = (
            f"{self.markers.total():,} of {self.total:,} rows have no label and are left out (the label is {cells})."
        )
        return worded("{} If that value is a real label, name it in data.labels ({}).", found, argument("--labels"))
