"""What a long command is doing, for whoever wants to show it."""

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
    """What each of several runs is doing, such as a search's trials."""

    def __str__(self) -> str:
        return self.activity if self.total is None else f"{self.activity} {self.done:,}/{self.total:,}"


OnProgress = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    pass
