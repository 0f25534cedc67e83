"""The progress of a long command, which a progress bar or a caller's callback can show."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    activity: str
    done: int = 0
    total: int | None = None
    loss: float | None = None
    pairs_per_second: float | None = None
    parts: tuple[str, ...] = ()
    """The current activity of each of several runs, such as a search's trials."""

    def __str__(self) -> str:
        return self.activity if self.total is None else f"{self.activity} {self.done:,}/{self.total:,}"


OnProgress = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """Do nothing. This is the default `OnProgress`."""
