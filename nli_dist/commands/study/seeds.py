"""Summaries of scores over several training seeds."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import stats

from nli_dist.evaluation.debias import CurvePoint
from nli_dist.evaluation.scores import Evaluation


def over_seeds(scores: Sequence[float], baseline: Sequence[float] | None) -> dict[str, Any]:
    """Return the mean and the standard deviation of a score, and its mean difference from the baseline.

    Differences are paired by seed, and have a 95% t-interval. With one seed, the deviation and the interval are None.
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


def frontier_over_seeds(runs: Sequence[Evaluation]) -> dict[Any, dict[str, Any]]:
    """Return the mean frontier on each set. `curve` follows the rule that each run chose, and `chosen` is at its strength."""
    frontiers = {}
    for name in runs[0].sets:
        curves = [{point.strength: point for point in run.sets[name].frontier[run.debias.rule]} for run in runs]
        strengths = sorted(set(curves[0]).intersection(*curves))
        frontiers[name] = {
            "chosen": _mean_point([curve[run.debias.strength] for run, curve in zip(runs, curves, strict=True)]),
            "curve": [_mean_point([curve[strength] for curve in curves]) for strength in strengths],
        }
    return frontiers


def _mean_point(points: Sequence[CurvePoint]) -> dict[str, float | None]:
    columns = {field.name: [getattr(point, field.name) for point in points] for field in fields(CurvePoint)}
    return {key: None if None in values else float(np.mean(values)) for key, values in columns.items()}
