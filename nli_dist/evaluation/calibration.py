"""Fit temperatures (Guo et al., 2017). A temperature divides the logits, so that confidence matches accuracy.

Debiasing changes the size of the logits, so each rule and strength needs a separate temperature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar

from nli_dist.evaluation.debias import STRENGTHS, Debias, Logits

LOWEST_TEMPERATURE, HIGHEST_TEMPERATURE = 0.2, 10.0
MAX_STRENGTH = 100
"""The highest debiasing strength that a user may ask a saved model for."""
_FITTED_STRENGTHS = (*STRENGTHS, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, MAX_STRENGTH)


@dataclass(frozen=True)
class Temperatures:
    """A model's temperature under every debiasing rule and strength."""

    default: float = 1.0
    """The temperature of any rule for which none was fitted."""
    fitted: Mapping[Debias, float] = field(default_factory=dict)

    def at(self, debias: Debias) -> float:
        """Return the temperature for a rule and strength. Between two fitted strengths, it is interpolated linearly."""
        points = sorted((point.strength, value) for point, value in self.fitted.items() if point.rule == debias.rule)
        if not points:
            return self.default
        strengths, values = zip(*points, strict=True)
        return float(np.interp(debias.strength, strengths, values))


def fit_temperatures(logits: Logits, possible: np.ndarray, from_model: Sequence[int], chosen: Debias) -> Temperatures:
    """Fit a temperature without debiasing, for `chosen`, and for every rule of `logits` at a range of strengths."""
    points = [Debias(), *(Debias(rule, strength) for rule in logits.rules for strength in _FITTED_STRENGTHS), chosen]
    fitted = {  # above a strength of 1 the logits grow with it, and so must the limit on the temperature
        point: fit_temperature(logits.at(point), possible, from_model, HIGHEST_TEMPERATURE * max(point.strength, 1))
        for point in dict.fromkeys(points)
    }
    return Temperatures(fitted[chosen], fitted)


def fit_temperature(
    logits: np.ndarray, possible: np.ndarray, from_model: Sequence[int], highest: float = HIGHEST_TEMPERATURE
) -> float:
    """Return the temperature that minimises the cross-entropy.

    `possible` has the shape `[rows, labels]` and marks each row's correct labels. `from_model` maps each logit to one of
    those labels. As in Platt scaling the targets are smoothed, so a few rows that are all correct give no extreme value.
    """
    places, labels = np.array(from_model), max(from_model) + 1
    targets = (np.eye(labels)[:, possible.argmax(1)] * len(possible) + 1) / (len(possible) + labels)
    several = possible.T & (possible.sum(1) > 1)
    by_label = [logits.T[places == label].astype(np.float64) for label in range(labels)]

    def loss(log_temperature: float) -> float:
        merged = np.stack([np.logaddexp.reduce(values / np.exp(log_temperature)) for values in by_label])
        total = np.logaddexp.reduce(merged)
        if several.any():  # a row with several correct labels gets the sum of their probabilities
            merged = np.where(several, np.logaddexp.reduce(np.where(several, merged, -np.inf)), merged)
        return float((targets * (total - merged)).sum(0).mean())

    bounds = np.log([LOWEST_TEMPERATURE, highest])
    best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-6})
    return float(f"{np.exp(best.x):.3g}")  # rounded, so that the number of workers does not change the result
