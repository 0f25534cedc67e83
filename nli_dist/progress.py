"""The progress of a long command, which a progress bar or a caller's callback can show."""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Progress:
    activity: str
    done: int = 0
    total: int | None = None
    loss: float | None = None
    pairs_per_second: float | None = None
    parts: tuple[str, ...] = ()
    """The current activity of each of several runs, such as a search's trials."""
    seconds_left: float | None = None
    """The estimated time until those runs have all ended. It is None until the first one has."""

    def __str__(self) -> str:
        return self.activity if self.total is None else f"{self.activity} {self.done:,}/{self.total:,}"


OnProgress = Callable[[Progress], None]


def time_left(durations: Collection[float], elapsed: Collection[float], unfinished: int, at_once: int) -> float | None:
    """Estimate the seconds until `unfinished` runs have ended, if each takes the mean of the ended runs' `durations`.

    `elapsed` has the age of each run that is going. The others start as soon as fewer than `at_once` are going.
    """
    if not durations:
        return None
    usual = fmean(durations)
    free_in = sorted([max(usual - age, 0) for age in elapsed] + [0.0] * (at_once - len(elapsed)))
    for _ in range(unfinished - len(elapsed)):
        heapq.heapreplace(free_in, free_in[0] + usual)
    return max(free_in)


def ignore(progress: Progress) -> None:
    """Do nothing. This is the default `OnProgress`."""
