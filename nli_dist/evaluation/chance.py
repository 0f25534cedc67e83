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
            count = stats.hypergeom(size + other_size, own + other, size)
            reach = _DEVIATIONS * (count.std() + 1)
            values = np.arange(max(int(count.mean() - reach), 0), int(count.mean() + reach) + 1)
            least, distribution = least + values[0] - own, np.convolve(distribution, np.exp(count.logpmf(values)))
    return float(min(distribution[max(-least, 0) :].sum(), 1))
