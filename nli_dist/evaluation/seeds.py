"""A score over several training seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats


def over_seeds(scores: Sequence[float], baseline: Sequence[float] | None) -> dict[str, Any]:
    """The mean and deviation, and the mean difference from the baseline's run of the same seed with its 95% t-interval.

    One seed gives neither a deviation nor an interval.
    """
    several = len(scores) > 1
    summary = {
        "scores": list(scores),
        "mean": float(np.mean(scores)),
        "deviation": float(np.std(scores, ddof=1)) if several else None,
    }
    if baseline is None:
        return summary
    differences = np.subtract(scores, baseline)
    mean = float(differences.mean())
    half = float(stats.t.ppf(0.975, len(scores) - 1) * stats.sem(differences)) if several else None
    return summary | {"difference": mean, "interval": None if half is None else [mean - half, mean + half]}
