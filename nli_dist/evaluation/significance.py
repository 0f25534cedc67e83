"""One-sided significance tests for counts, and the significance levels that reports use."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

SIGNIFICANCE_LEVEL = 0.001
"""A finding is reported only if its p-value is below this."""
SINGLE_TEST_LEVEL = 0.05
"""The significance level of a single comparison that the user asked for, which is not one of many."""
_DEVIATIONS = 12
"""A count that is more than this many standard deviations from its mean has a negligible probability."""


def binomial_p_value(hits: float, rows: float, rate: float, design_effect: float = 1.0) -> float:
    """Return the p-value of a one-sided binomial test: the probability of `hits` or more in `rows` trials at `rate`.

    The counts are first divided by `design_effect`, to allow for rows that are not independent.
    """
    hits, rows = hits / design_effect, rows / design_effect
    return float(stats.beta.cdf(rate, hits, rows - hits + 1)) if hits else 1.0


def fisher_p_value(
    hits: Sequence[int],
    rows: Sequence[int],
    other_hits: Sequence[int],
    other_rows: Sequence[int],
    design_effect: float = 1.0,
) -> float:
    """Return the p-value of a one-sided, stratified Fisher's exact test that some rows have more hits than the others.

    Each sequence has a count for each stratum. The counts are first divided by `design_effect`, to allow for rows that
    are not independent.
    """
    least, distribution = 0, np.ones(1)
    counts = np.round(np.array([hits, rows, other_hits, other_rows]) / design_effect).astype(int)
    for observed, size, other, other_size in counts.T.tolist():
        if size and other_size:
            total, all_hits = size + other_size, observed + other
            mean = all_hits * size / total
            reach = _DEVIATIONS * (mean**0.5 + 1)  # the variance is below the mean
            values = np.arange(max(int(mean - reach), 0), int(mean + reach) + 1)
            probabilities = np.exp(stats.hypergeom.logpmf(values, total, all_hits, size))
            least, distribution = least + values[0] - observed, np.convolve(distribution, probabilities)
    return float(min(distribution[max(-least, 0) :].sum(), 1))
