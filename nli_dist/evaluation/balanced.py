"""Estimate a balanced accuracy, or the difference between two, on one set and as the mean of several sets.

Both are the mean, over the two classes, of a mean over that class's rows. A row's value is 1 or 0 for an accuracy, and 1,
0 or -1 for a paired difference. The variance is that of independent rows, multiplied by the design effect of the groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy import stats

from nli_dist.evaluation.intervals import design_effect, group_numbers

ACCURACY, DIFFERENCE = (0, 1), (-1, 1)
"""The lowest and the highest value that a row can have."""


def balanced_mean(values: np.ndarray, entailed: np.ndarray) -> float:
    """Return the mean of `values` in which the entailed rows and the other rows have the same total weight."""
    return float(values[entailed].mean() + values[~entailed].mean()) / 2


@dataclass(frozen=True)
class Estimate:
    """A balanced mean, with what its interval and its test need."""

    value: float
    smoothed: float
    """The value after one row at each of the `bounds` is added to each class. The variance is measured with these rows
    too, so that a few rows that all agree do not give an interval of no width."""
    variance: float
    degrees: float
    """The degrees of freedom of the variance."""
    design_effect: float
    bounds: tuple[int, int]
    keys: np.ndarray
    residuals: np.ndarray
    """The key of each group, and what that group adds to the value's error."""

    @staticmethod
    def of(values: np.ndarray, entailed: np.ndarray, keys: np.ndarray, bounds: tuple[int, int]) -> "Estimate":
        """Estimate the balanced mean of one set. Each argument but `bounds` has an item for each row."""
        terms, padded = np.zeros(len(values)), []
        for rows in (entailed, ~entailed):
            terms[rows] = (values[rows] - values[rows].mean()) / (2 * rows.sum())
            padded.append(np.append(values[rows], bounds))
        groups, effect = group_numbers(keys), 1.0
        sizes = np.bincount(groups)
        if len(sizes) < len(groups) and terms.any():
            effect = design_effect(terms, groups) * len(sizes) / (len(sizes) - 1)
        elif len(sizes) < len(groups):  # The correlation within groups cannot be estimated, so it is taken as perfect.
            effect = float(sizes @ sizes) / len(groups)
        distinct, numbers = np.unique(keys, return_inverse=True)
        return Estimate(
            value=balanced_mean(values, entailed),
            smoothed=fmean(part.mean() for part in padded),
            variance=effect * float(sum(part.var() / len(part) for part in padded)) / 4,
            degrees=len(sizes) - 1,
            design_effect=effect,
            bounds=bounds,
            keys=distinct,
            residuals=np.bincount(numbers, terms),
        )

    @staticmethod
    def mean_of(sets: Sequence["Estimate"]) -> "Estimate":
        """Estimate the mean of several sets. A group that has rows in several of them still counts as one group."""
        keys, numbers = np.unique(np.concatenate([each.keys for each in sets]), return_inverse=True)
        residuals = np.concatenate([each.residuals for each in sets]) / len(sets)
        total, across_sets = sum(each.variance for each in sets), design_effect(residuals, numbers)
        variance = across_sets * total
        return Estimate(
            value=fmean(each.value for each in sets),
            smoothed=fmean(each.smoothed for each in sets),
            variance=variance / len(sets) ** 2,
            degrees=total**2 / sum(each.variance**2 / each.degrees for each in sets),  # Welch and Satterthwaite
            design_effect=variance / sum(each.variance / each.design_effect for each in sets),
            bounds=sets[0].bounds,
            keys=keys,
            residuals=np.bincount(numbers, residuals),
        )

    def interval(self) -> list[float]:
        """Return a 95% t-interval that reaches as far from the value as from the smoothed value."""
        half = float(stats.t.ppf(0.975, self.degrees)) * math.sqrt(self.variance)
        low, high = sorted((self.value, self.smoothed))
        return [float(max(low - half, self.bounds[0])), float(min(high + half, self.bounds[1]))]

    def p_value(self) -> float:
        """Return the p-value of a two-sided test that the value is 0. It is below 0.05 if `interval` leaves out 0."""
        low, high = sorted((self.value, self.smoothed))
        return 2 * float(stats.t.sf(max(low, -high, 0) / math.sqrt(self.variance), self.degrees))
