"""Compute 95% confidence intervals and paired tests that allow for rows that come in groups.

The rows of a group, such as those with one claim, tend to be right or wrong together. The design effect (Kish, 1965) is
the factor by which that raises the variance of a score. The effective sample size is the rows divided by that factor.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import stats

from nli_dist.evaluation.significance import binomial_p_value

_Z = 1.959963984540054
RESAMPLES = 10_000
FEWEST_GROUPS = 5
"""Fewer groups than this say almost nothing about other groups, so intervals then apply to new rows of the same groups."""


def wilson(correct: float, rows: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval for an accuracy on independent rows."""
    centre = (correct + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(correct * (rows - correct) / rows + _Z**2 / 4) / (rows + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def group_numbers(keys: np.ndarray) -> np.ndarray:
    """Number a set's groups from 0. If there are fewer than `FEWEST_GROUPS`, treat each row as a separate group."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers if len(distinct) >= FEWEST_GROUPS else np.arange(len(keys))


def design_effect(terms: np.ndarray, groups: np.ndarray) -> float:
    """Return the variance of the sum of `terms` for rows in `groups`, divided by its variance for independent rows.

    Under the null hypothesis, each row's term must have a mean of zero. `groups` come from `group_numbers`. The result is
    never below 1, so groups never make an interval narrower.
    """
    terms = terms.astype(np.float64)
    independent = float(terms @ terms)
    return max(float((np.bincount(groups, terms) ** 2).sum()) / independent, 1.0) if independent else 1.0


def accuracy_design_effect(correct: np.ndarray, groups: np.ndarray) -> float:
    """Return the design effect of an accuracy, increased if it is estimated from few groups (Korn and Graubard, 1998)."""
    sizes = np.bincount(groups)
    count, all_alike = int(np.count_nonzero(sizes)), float(sizes @ sizes) / len(groups)
    if count == len(groups) or correct.all() or not correct.any():
        return all_alike  # the correlation within groups cannot be estimated, so assume that it is perfect
    return design_effect(correct - correct.mean(), groups) * _few_groups_factor(count) ** 2


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return Wilson's interval for an accuracy, at the effective sample size of the grouped rows."""
    effect = accuracy_design_effect(correct, groups)
    return wilson(int(correct.sum()) / effect, len(correct) / effect)


def _few_groups_factor(groups: int) -> float:
    """Return the factor by which an interval must be widened because its variance was estimated from few groups."""
    return float(stats.t.ppf(0.975, groups - 1) / _Z * math.sqrt(groups / (groups - 1)))


@dataclass
class Paired:
    """A row-by-row comparison of two models: which rows the second fixes and which it breaks. It takes 9 bytes a row."""

    _changes: list[np.ndarray] = field(default_factory=list)
    """Each row has 1 if the second model fixes it, -1 if that model breaks it, and 0 otherwise."""
    _keys: list[np.ndarray] = field(default_factory=list)

    @staticmethod
    def of(first_correct: np.ndarray, second_correct: np.ndarray, keys: np.ndarray) -> "Paired":
        """Compare two models on one table of rows. `keys` has the group key of each row."""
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
        """Return the p-value of a two-sided sign test that the models are equally accurate, corrected for the groups."""
        changed, effect = self.fixed + self.broken, design_effect(*self._whole())
        return min(2 * binomial_p_value(max(self.fixed, self.broken), changed, 0.5, effect), 1.0)

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval of the difference, from a seeded percentile bootstrap over groups.

        Groups with the same size and net change are interchangeable, so a resample is one draw from a multinomial.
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
