"""95% intervals, and how much less a set tells when its rows come in groups.

The rows of a group, such as those with one claim, tend to be right or wrong together. The design effect (Kish, 1965) is
the factor by which that raises the variance of a score. A set is worth its rows divided by that factor.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import stats

from nli_dist.evaluation.significance import chance_of_at_least

_Z = 1.959963984540054
RESAMPLES = 10_000
FEWEST_GROUPS = 5
"""Fewer groups say next to nothing about other groups. Intervals are then for new rows of these same groups."""


def wilson(correct: float, rows: float) -> tuple[float, float]:
    """Wilson's score interval for an accuracy on independent rows."""
    centre = (correct + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(correct * (rows - correct) / rows + _Z**2 / 4) / (rows + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def group_numbers(keys: np.ndarray) -> np.ndarray:
    """Number a set's groups from 0. If it has fewer than `FEWEST_GROUPS`, each row is a group of its own."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers if len(distinct) >= FEWEST_GROUPS else np.arange(len(keys))


def design_effect(terms: np.ndarray, groups: np.ndarray) -> float:
    """The variance of the sum of `terms` when rows come in `groups`, over its variance if they were independent.

    Each row's term must have a mean of zero where there is nothing to find. `groups` are `group_numbers`. The result is
    never below 1, so groups never make a score seem surer.
    """
    terms = terms.astype(np.float64)
    independent = float(terms @ terms)
    return max(float((np.bincount(groups, terms) ** 2).sum()) / independent, 1.0) if independent else 1.0


def accuracy_design_effect(correct: np.ndarray, groups: np.ndarray) -> float:
    """The design effect of an accuracy, raised where there are few groups to estimate it from (Korn and Graubard, 1998)."""
    sizes = np.bincount(groups)
    count, all_alike = int(np.count_nonzero(sizes)), float(sizes @ sizes) / len(groups)
    if count == len(groups) or correct.all() or not correct.any():
        return all_alike  # the rows cannot show how alike a group's answers are, so they are taken to be equal
    return design_effect(correct - correct.mean(), groups) * _few_groups_factor(count) ** 2


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's interval, on as many independent rows as the groups are worth."""
    effect = accuracy_design_effect(correct, groups)
    return wilson(int(correct.sum()) / effect, len(correct) / effect)


def _few_groups_factor(groups: int) -> float:
    """How much wider an interval must be because its variance was estimated from so few groups."""
    return float(stats.t.ppf(0.975, groups - 1) / _Z * math.sqrt(groups / (groups - 1)))


@dataclass
class Paired:
    """Two models on the same rows: which rows the second fixes and breaks. It takes 9 bytes a row."""

    _changes: list[np.ndarray] = field(default_factory=list)
    """For each row, 1 if it is fixed, -1 if it is broken, and otherwise 0."""
    _keys: list[np.ndarray] = field(default_factory=list)

    @staticmethod
    def of(first_correct: np.ndarray, second_correct: np.ndarray, keys: np.ndarray) -> "Paired":
        """`keys` are the rows' group keys."""
        return Paired([second_correct.astype(np.int8) - first_correct.astype(np.int8)], [keys])

    def __iadd__(self, other: "Paired") -> Self:
        self._changes += other._changes
        self._keys += other._keys
        return self

    @property
    def rows(self) -> int:
        return sum(map(len, self._changes))

    @property
    def fixed(self) -> int:
        return sum(int((part > 0).sum()) for part in self._changes)

    @property
    def broken(self) -> int:
        return sum(int((part < 0).sum()) for part in self._changes)

    @property
    def difference(self) -> float:
        """The second model's accuracy minus the first's."""
        return (self.fixed - self.broken) / self.rows

    def p_value(self) -> float:
        """The two-sided sign test that the models are equally accurate, on as many changes as the groups are worth."""
        changed, effect = self.fixed + self.broken, design_effect(*self._whole())
        return min(2 * chance_of_at_least(max(self.fixed, self.broken), changed, 0.5, effect), 1.0)

    def interval(self) -> tuple[float, float]:
        """A seeded percentile bootstrap over groups.

        Groups with the same size and the same net change are alike, so a resample is one draw from a multinomial.
        """
        changes, groups = self._whole()
        totals = np.column_stack([np.bincount(groups, changes), np.bincount(groups)])
        kinds, counts = np.unique(totals, axis=0, return_counts=True)
        net, rows = (np.random.default_rng(0).multinomial(len(totals), counts / len(totals), RESAMPLES) @ kinds).T
        bounds = np.quantile(net / rows, [0.025, 0.975])
        if len(totals) < len(groups):
            bounds = np.clip(self.difference + (bounds - self.difference) * _few_groups_factor(len(totals)), -1, 1)
        return float(bounds[0]), float(bounds[1])

    def _whole(self) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate(self._changes), group_numbers(np.concatenate(self._keys))
