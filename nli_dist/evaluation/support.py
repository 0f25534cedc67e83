"""Turn a claim's windows into a calibrated probability of support, and choose the threshold for "supported"."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, BaseModel, Field
from scipy.optimize import minimize
from scipy.special import expit

from nli_dist.errors import InputError
from nli_dist.wording import argument

UNRELATED_PENALTY = 3.0
"""How far the log-odds of support fall if no window has any word of the claim. A sure paraphrase still passes."""
FEWEST_ROWS = 10
"""An operating point is fitted only if this many rows are entailed, and this many are not."""
_DEFAULT = np.array([1.0, 0.0, 1.0])
_BOUNDS = ((0.05, 5), (-10, 10), (1, 3))
_PULL = np.array([2.0, 0.1, 2.0])
"""How strongly the slope, the bias and the dilution are held to their defaults. Many rows outweigh it."""
_PRECISIONS = (*(step / 100 for step in range(50, 100)), 0.995, 0.999)

_Fraction = Annotated[float, Field(ge=0, le=1)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class Support(NamedTuple):
    """What the windows say for each of several claims, before calibration."""

    log_odds: np.ndarray
    """The log of the sum of the windows' odds of entailment. A window counts less the less it is about the claim."""
    log_windows: np.ndarray
    """The log of the number of windows, counted in the same way."""
    penalty: np.ndarray
    """From 0 to `UNRELATED_PENALTY`, as the closest window has fewer of the claim's words."""


class Threshold(BaseModel, frozen=True):
    """A lowest score for "supported", and what it gave on the validation rows."""

    score: _Fraction
    precision: _Fraction
    """The precision less one standard error, so that a few lucky rows promise nothing."""
    recall: _Fraction


class OperatingPoint(BaseModel, frozen=True):
    """The calibration of a model's support for a claim, and its thresholds.

    With the defaults, the odds of support are the mean of the windows' odds. With any values, more windows of the same
    kind, or the same text twice, do not raise them.
    """

    slope: _Finite = 1.0
    bias: _Finite = 0.0
    dilution: Annotated[_Finite, AfterValidator(lambda power: max(power, 1.0))] = 1.0
    """The sum of the windows' odds is divided by their number to this power, which is at least 1."""
    thresholds: tuple[Threshold, ...] = ()
    """The threshold with the best balanced accuracy, and then the higher ones that raise the precision."""
    rows: int = 0
    """The number of validation rows that it was fitted on."""

    @property
    def threshold(self) -> float:
        return self.thresholds[0].score if self.thresholds else 0.5

    def scores(self, support: Support) -> np.ndarray:
        return expit(_log_odds((self.slope, self.bias, self.dilution), support))

    def with_precision(self, least: float) -> "OperatingPoint":
        """Return the point with the most recall among those with this precision, or raise an error if there is none."""
        if isinstance(least, bool) or not isinstance(least, int | float) or not 0 < least <= 1:
            raise InputError(
                f"{argument('--min-precision')} must be a fraction from 0 to 1, such as 0.95, not {least!r}."
            )
        if not self.thresholds:
            raise InputError(
                "This model has no operating point, so its precision is unknown. Fit one on labelled documents: nli-dist "
                "train train.init_from=MODEL train.max_steps=0 debias.calibrate=true data.train=DATA data.validation=DATA"
            )
        if reached := tuple(each for each in self.thresholds if each.precision >= least):
            return self.model_copy(update={"thresholds": reached})
        best = self.thresholds[-1]
        raise InputError(
            f"No threshold reaches a precision of {least:.1%} on this model's {self.rows:,} validation rows. The highest "
            f"is {best.precision:.1%}, at a recall of {best.recall:.1%}. Ask for less, or fit it on more documents."
        )


class LabelledSupport(NamedTuple):
    """The claims of one validation set's rows. A row is as supported as its weakest claim."""

    support: Support
    claims: np.ndarray
    """The number of claims in each row. A row that could not be read has none, and is never supported."""
    entailed: np.ndarray

    @staticmethod
    def joined(parts: Sequence["LabelledSupport"]) -> "LabelledSupport":
        supports, claims, entailed = zip(*parts, strict=True)
        support = Support(*map(np.concatenate, zip(*supports, strict=True)))
        return LabelledSupport(support, np.concatenate(claims), np.concatenate(entailed))


def fit_operating_point(sets: Sequence[LabelledSupport]) -> OperatingPoint | None:
    """Fit a logistic regression, and then its thresholds. Each set has the same weight, whatever its size.

    Return None if there are too few rows. The values are rounded, so that the number of workers does not change them.
    """
    support, claims, entailed = LabelledSupport.joined(sets)
    read = claims > 0
    if min((read & entailed).sum(), (read & ~entailed).sum()) < FEWEST_ROWS:
        return None
    weights = np.concatenate([np.full(len(each.entailed), 1 / len(each.entailed)) for each in sets])
    weights *= weights.sum() / (weights @ weights)  # they now add up to the effective number of rows
    starts, signs = (np.cumsum(claims) - claims)[read], np.where(entailed[read], -1, 1)

    def weakest(values: Sequence[float]) -> np.ndarray:
        return np.minimum.reduceat(_log_odds(values, support), starts)

    def loss(values: Sequence[float]) -> float:
        errors = weights[read] @ np.logaddexp(0, signs * weakest(values))
        return float(errors + _PULL @ (values - _DEFAULT) ** 2) / weights.sum()

    slope, bias, dilution = minimize(loss, _DEFAULT, bounds=_BOUNDS, tol=1e-12).x.round(2).tolist()
    scores = np.zeros(len(read))
    scores[read] = expit(weakest((slope, bias, dilution)))
    balanced = np.concatenate([1 / np.bincount(each.entailed)[each.entailed.astype(int)] for each in sets])
    unrelated = float(expit(bias + 1 - UNRELATED_PENALTY))  # above what `_log_odds` gives to unrelated text
    thresholds = _thresholds(scores, entailed, weights, balanced, unrelated)
    return OperatingPoint(slope=slope, bias=bias, dilution=dilution, thresholds=thresholds, rows=len(read))


def _log_odds(values: Sequence[float], support: Support) -> np.ndarray:
    """Return the calibrated log-odds.

    Text is unrelated if it has no word of the claim, and its mean odds do not outweigh the penalty. It then gains
    nothing from its odds, so that no fit can lift it to a threshold.
    """
    slope, bias, dilution = values
    gain = slope * (support.log_odds - dilution * support.log_windows)
    unrelated = (support.penalty >= UNRELATED_PENALTY) & (support.log_odds - support.log_windows < UNRELATED_PENALTY)
    return np.where(unrelated, np.minimum(gain, 0), gain) + bias - support.penalty


def _thresholds(
    scores: np.ndarray, entailed: np.ndarray, weights: np.ndarray, balanced: np.ndarray, lowest: float
) -> tuple[Threshold, ...]:
    """Return the threshold with the best balanced accuracy, and the lowest one above it for each higher precision."""
    order = np.argsort(scores)
    scores, entailed, weights, balanced = scores[order], entailed[order], weights[order], balanced[order]
    between = np.append((scores[1:] + scores[:-1])[scores[1:] > scores[:-1]] / 2, lowest)
    candidates = np.unique(np.maximum(between, max(lowest, 1e-4)).round(4))

    def above(values: np.ndarray) -> np.ndarray:
        return np.append(np.cumsum(values[::-1])[::-1], 0)[np.searchsorted(scores, candidates)]

    right, passed = above(weights * entailed), above(weights)
    spread = np.sqrt(right * np.maximum(passed - right, 0) / np.maximum(passed, 1e-9) + 1 / 4)
    precision = np.maximum((right + 1 / 2 - spread) / (passed + 1), 0).round(4)  # Wilson's lower bound, with z = 1
    recall = (right / (weights @ entailed)).round(4)
    chosen = [int(above(np.where(entailed, balanced, -balanced)).round(9).argmax())]
    for least in _PRECISIONS:
        if len(reached := np.flatnonzero(precision[chosen[-1] :] >= least)) and reached[0]:
            chosen.append(chosen[-1] + int(reached[0]))
    return tuple(Threshold(score=candidates[at], precision=precision[at], recall=recall[at]) for at in chosen)
