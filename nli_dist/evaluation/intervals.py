"""95% intervals. They work from counts, so their cost does not grow with the set."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_Z = 1.959963984540054
RESAMPLES = 10_000


def wilson(correct: int, rows: int) -> tuple[float, float]:
    """Wilson's score interval for an accuracy."""
    centre = (correct + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(correct * (rows - correct) / rows + _Z**2 / 4) / (rows + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


@dataclass
class Paired:
    """Two models on the same rows: how many the second fixes and breaks."""

    rows: int = 0
    fixed: int = 0
    broken: int = 0

    @staticmethod
    def of(first_correct: np.ndarray, second_correct: np.ndarray) -> "Paired":
        fixed, broken = second_correct & ~first_correct, first_correct & ~second_correct
        return Paired(len(fixed), int(fixed.sum()), int(broken.sum()))

    def __iadd__(self, other: "Paired") -> Self:
        self.rows, self.fixed, self.broken = (
            self.rows + other.rows,
            self.fixed + other.fixed,
            self.broken + other.broken,
        )
        return self

    @property
    def difference(self) -> float:
        """The second model's accuracy minus the first's."""
        return (self.fixed - self.broken) / self.rows

    def interval(self) -> tuple[float, float]:
        """A seeded percentile bootstrap over rows. Resampling rows is drawing the three counts from a multinomial."""
        shares = np.array([self.fixed, self.broken, self.rows - self.fixed - self.broken]) / self.rows
        fixed, broken, _ = np.random.default_rng(0).multinomial(self.rows, shares, RESAMPLES).T
        low, high = np.quantile((fixed - broken) / self.rows, [0.025, 0.975])
        return float(low), float(high)
