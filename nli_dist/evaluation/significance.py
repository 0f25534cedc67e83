"""Whether a difference between two groups of rows is beyond chance."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

CHANCE = 0.001
"""A finding is reported only if its p-value is below this."""
USUAL_LEVEL = 0.05
"""The significance level of a single comparison that the user asked for, which is not one of many."""
_DEVIATIONS = 12  # further from its mean, a count has no probability that matters here


def chance_of_at_least(hits: float, rows: float, rate: float, design_effect: float = 1.0) -> float:
    """The chance of this many hits or more in so many rows, if each is a hit at this rate: the one-sided binomial test.

    The counts are first divided by the `design_effect`, for rows that are not independent.
    """
    hits, rows = hits / design_effect, rows / design_effect
    return float(stats.beta.cdf(rate, hits, rows - hits + 1)) if hits else 1.0


def chance_of_excess(
    hits: Sequence[int],
    rows: Sequence[int],
    other_hits: Sequence[int],
    other_rows: Sequence[int],
    design_effect: float = 1.0,
) -> float:
    """The chance that a group has this many hits or more, if in each stratum its rows are like the others.

    Each argument has a count for each stratum. With one, this is Fisher's exact test, one-sided.
    The counts are first divided by the `design_effect`, for rows that are not independent.
    """
    least, distribution = 0, np.ones(1)
    counts = np.round(np.array([hits, rows, other_hits, other_rows]) / design_effect).astype(int)
    for own, size, other, other_size in counts.T.tolist():
        if size and other_size:
            total, all_hits = size + other_size, own + other
            mean = all_hits * size / total
            reach = _DEVIATIONS * (mean**0.5 + 1)  # the variance is below the mean
            values = np.arange(max(int(mean - reach), 0), int(mean + reach) + 1)
            chances = np.exp(stats.hypergeom.logpmf(values, total, all_hits, size))
            least, distribution = least + values[0] - own, np.convolve(distribution, chances)
    return float(min(distribution[max(-least, 0) :].sum(), 1))
