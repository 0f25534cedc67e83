"""Scores over several training seeds."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import stats

from nli_dist.evaluation.debias import CurvePoint
from nli_dist.evaluation.scores import Evaluation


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


def frontier_over_seeds(runs: Sequence[Evaluation]) -> dict[Any, dict[str, Any]]:
    """For each set, as in `study.json`: the mean `chosen` point, and the mean `curve` of the rule that each run chose."""
    found = {}
    for name in runs[0].sets:
        curves = [{point.strength: point for point in run.sets[name].frontier[run.debias.rule]} for run in runs]
        strengths = sorted(set(curves[0]).intersection(*curves))
        found[name] = {
            "chosen": _mean_point([curve[run.debias.strength] for run, curve in zip(runs, curves, strict=True)]),
            "curve": [_mean_point([curve[strength] for curve in curves]) for strength in strengths],
        }
    return found


def _mean_point(points: Sequence[CurvePoint]) -> dict[str, float | None]:
    columns = {field.name: [getattr(point, field.name) for point in points] for field in fields(CurvePoint)}
    return {key: None if None in values else float(np.mean(values)) for key, values in columns.items()}
