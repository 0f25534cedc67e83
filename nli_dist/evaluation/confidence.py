"""Compare a model's confidence with its accuracy. The sums for the parts of a set add up to those for the whole set."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import Calibration, ConfidenceBin, CoveragePoint

CALIBRATION_BINS = 10
THRESHOLDS = (0.0, *(step / 20 for step in range(7, 20)), 0.98, 0.99)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def calibration_sums(scored: Scored) -> np.ndarray:
    """Return, for each confidence bin, the number of rows, the sum of their confidence, and the number correct."""
    bins = np.minimum((scored.confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.column_stack(
        [np.bincount(bins, each * scored.answered, CALIBRATION_BINS) for each in (1, scored.confidence, scored.correct)]
    )


def calibration(sums: np.ndarray) -> Calibration:
    bins = [ConfidenceBin(n=int(n), confidence=ratio(total, n), accuracy=ratio(hits, n)) for n, total, hits in sums]
    return Calibration(expected_error=ratio(np.abs(sums[:, 1] - sums[:, 2]).sum(), sums[:, 0].sum()), bins=bins)


def coverage_sums(scored: Scored) -> np.ndarray:
    """Return, for each value of `--min-confidence`, the number of rows that get a label and the number correct."""
    of_label = scored.probabilities[np.arange(len(scored.choices)), scored.choices]
    answered = (of_label >= np.array(THRESHOLDS)[:, None]) & scored.answered
    return np.column_stack([answered.sum(1), (answered & scored.correct).sum(1)])


def coverage(sums: np.ndarray, rows: int) -> list[CoveragePoint]:
    return [
        CoveragePoint(n=int(n), accuracy=ratio(right, n), min_confidence=least, coverage=float(n / rows))
        for least, (n, right) in zip(THRESHOLDS, sums, strict=True)
    ]


def auroc(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Return the area under the ROC curve from parts of (scores, is positive), or None unless both classes occur."""
    scores, is_positive = map(np.concatenate, zip(*parts, strict=True))
    positives = int(is_positive.sum())
    rank_sum = rankdata(scores)[is_positive].sum()
    return ratio(rank_sum - positives * (positives + 1) / 2, positives * (len(scores) - positives))
