"""How sure a model is of its answers, beside how often it is right. The sums of a set's parts add up to the whole's."""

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
    """For each bin of confidence: its rows, their confidence, and those that are right."""
    bins = np.minimum((scored.confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.column_stack(
        [np.bincount(bins, each * scored.answered, CALIBRATION_BINS) for each in (1, scored.confidence, scored.correct)]
    )


def calibration(sums: np.ndarray) -> Calibration:
    bins = [ConfidenceBin(n=int(n), confidence=ratio(sure, n), accuracy=ratio(right, n)) for n, sure, right in sums]
    return Calibration(expected_error=ratio(np.abs(sums[:, 1] - sums[:, 2]).sum(), sums[:, 0].sum()), bins=bins)


def coverage_sums(scored: Scored) -> np.ndarray:
    """For each threshold: the rows that `--min-confidence` would answer, and those of them that are right."""
    answered = (scored.probabilities.max(1) >= np.array(THRESHOLDS)[:, None]) & scored.answered
    return np.column_stack([answered.sum(1), (answered & scored.correct).sum(1)])


def coverage(sums: np.ndarray, rows: int) -> list[CoveragePoint]:
    return [
        CoveragePoint(n=int(n), accuracy=ratio(right, n), min_confidence=least, coverage=float(n / rows))
        for least, (n, right) in zip(THRESHOLDS, sums, strict=True)
    ]


def auroc(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Each part is some rows' probability of a label, and whether they have it. None unless both kinds occur."""
    scores, has = map(np.concatenate, zip(*parts, strict=True))
    positives = int(has.sum())
    return ratio(rankdata(scores)[has].sum() - positives * (positives + 1) / 2, positives * (len(has) - positives))
