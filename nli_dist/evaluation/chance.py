"""Whether a difference between two groups of rows is beyond chance."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

CHANCE = 0.001
"""Of a report naming something that is not there."""
_DEVIATIONS = 12  # further from its mean, a count has no probability that matters here


def chance_of_excess(
    hits: Sequence[int], rows: Sequence[int], other_hits: Sequence[int], other_rows: Sequence[int]
) -> float:
    """The chance that a group has this many hits or more, if in each stratum its rows are like the others.

    Each argument has a count for each stratum. With one, this is Fisher's exact test, one-sided.
    """
    least, distribution = 0, np.ones(1)
    for own, size, other, other_size in zip(hits, rows, other_hits, other_rows, strict=True):
        if size and other_size:
            total, all_hits = size + other_size, own + other
            mean = all_hits * size / total
            reach = _DEVIATIONS * (mean**0.5 + 1)  # the variance is below the mean
            values = np.arange(max(int(mean - reach), 0), int(mean + reach) + 1)
            chances = np.exp(stats.hypergeom.logpmf(values, total, all_hits, size))
            least, distribution = least + values[0] - own, np.convolve(distribution, chances)
    return float(min(distribution[max(-least, 0) :].sum(), 1))
