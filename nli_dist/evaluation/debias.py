"""Debias logits at inference as `main − strength·shortcut`, and choose the rule and the strength on validation data."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nli_dist.config.schema import DebiasSection

STRENGTHS = tuple(step / 20 for step in range(21))
NONE = "none"
EXPERT = "expert"


@dataclass(frozen=True)
class Debias:
    """A debiasing rule, which says what prediction to subtract from the logits, and how much of it to subtract."""

    rule: str = NONE
    strength: float = 0.0


@dataclass(frozen=True)
class Logits:
    """A model's logits for some rows without debiasing, and the (main, shortcut) logits of each requested rule."""

    plain: np.ndarray
    rules: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    cut: np.ndarray | None = None
    """Whether each row was truncated."""
    evidence: np.ndarray | None = None
    """If the premises were split into windows, the start and end of each row's deciding window, as `[rows, 2]`."""

    @staticmethod
    def joined(parts: Sequence["Logits"]) -> "Logits":
        def side(rule: str, number: int) -> np.ndarray:
            return np.concatenate([part.rules[rule][number] for part in parts])

        evidence = [part.evidence for part in parts if part.evidence is not None]
        return Logits(
            np.concatenate([part.plain for part in parts]),
            {rule: (side(rule, 0), side(rule, 1)) for rule in parts[0].rules},
            np.concatenate([part.cut_rows for part in parts]),
            np.concatenate(evidence) if evidence else None,
        )

    @property
    def cut_rows(self) -> np.ndarray:
        return np.zeros(len(self.plain), bool) if self.cut is None else self.cut

    @property
    def truncated(self) -> int:
        return int(self.cut_rows.sum())

    def reading_details(self) -> list[dict[str, Any]]:
        """Return a dict for each row with the key `truncated` and, if windows were used, the key `evidence`."""
        rows = [{"truncated": cut} for cut in self.cut_rows.tolist()]
        if self.evidence is None:
            return rows
        return [row | {"evidence": span} for row, span in zip(rows, self.evidence.tolist(), strict=True)]

    def take(self, rows: np.ndarray) -> "Logits":
        rules = {rule: (main[rows], shortcut[rows]) for rule, (main, shortcut) in self.rules.items()}
        return Logits(self.plain[rows], rules, self.cut_rows[rows])

    def at(self, debias: Debias) -> np.ndarray:
        if debias.rule == NONE:
            return self.plain
        main, shortcut = self.rules[debias.rule]
        return main - debias.strength * shortcut

    def correct(self, debias: Debias, possible: np.ndarray, from_model: Sequence[int]) -> np.ndarray:
        """Return which rows are correct with this debiasing. `from_model` maps each logit to a column of `possible`."""
        return possible[np.arange(len(possible)), np.array(from_model)[self.at(debias).argmax(1)]]


def default_budget(validation_rows: int) -> float:
    """Return the accuracy that debiasing may cost by default: half a point, or half a standard error if that is more.

    Half a point is less than one row of a small validation set, so there a single row would decide the strength.
    """
    return max(0.005, 0.25 / math.sqrt(validation_rows))


def robust_accuracy(accuracy: float, hard_accuracy: float | None) -> float:
    """Return the mean of the accuracy on a set and on its hard subset, or just the accuracy if no row is hard."""
    return accuracy if hard_accuracy is None else (accuracy + hard_accuracy) / 2


@dataclass
class Hits:
    """The numbers of rows and of correct rows, in a whole set and in its hard subset."""

    rows: int = 0
    correct: int = 0
    hard_rows: int = 0
    hard_correct: int = 0

    @staticmethod
    def of(correct: np.ndarray, hard: np.ndarray) -> "Hits":
        return Hits(len(correct), int(correct.sum()), int(hard.sum()), int((correct & hard).sum()))

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def accuracy(self) -> float:
        return self.correct / self.rows

    @property
    def hard_accuracy(self) -> float | None:
        return self.hard_correct / self.hard_rows if self.hard_rows else None

    @property
    def robust_accuracy(self) -> float:
        return robust_accuracy(self.accuracy, self.hard_accuracy)

    def scores(self) -> dict[str, Any]:
        return {"accuracy": self.accuracy, "hard_accuracy": self.hard_accuracy, "robust_accuracy": self.robust_accuracy}


@dataclass(frozen=True)
class CurvePoint:
    strength: float
    accuracy: float
    hard_accuracy: float | None


@dataclass
class Frontier:
    """The trade-off between the accuracy on all rows and on the hard rows, for every rule and strength."""

    points: dict[Debias, Hits] = field(default_factory=dict)

    @staticmethod
    def of(
        logits: Logits,
        possible: np.ndarray,
        hard: np.ndarray,
        from_model: Sequence[int],
        strengths: Iterable[float] = (),
    ) -> "Frontier":
        """Score every rule at the standard strengths and at `strengths`. `possible` marks each row's correct labels."""
        points = [Debias(), *(Debias(rule, s) for rule in logits.rules for s in sorted({*STRENGTHS, *strengths}))]
        return Frontier({point: Hits.of(logits.correct(point, possible, from_model), hard) for point in points})

    def __iadd__(self, other: "Frontier") -> Self:
        for point, hits in other.points.items():
            self.points[point] = self.points.get(point, Hits()) + hits
        return self

    def choose(
        self, wanted: DebiasSection, method_rules: Sequence[str], score: Callable[[Debias], float] | None = None
    ) -> Debias:
        """Return the point with the best hard accuracy among those that lose no more accuracy than the budget allows.

        Ties go to the more accurate point, then to the weaker one. If none is within the budget, the most accurate is
        taken. If `score` is given, it is maximised in place of the hard accuracy.
        """
        rules = method_rules if wanted.rule == "auto" else [wanted.rule]
        if not rules or wanted.rule == NONE:
            return Debias()
        strengths = STRENGTHS if wanted.strength == "auto" else (wanted.strength,)
        candidates = [Debias(rule, strength) for strength in strengths for rule in rules]
        plain = self.points[Debias()]
        budget = default_budget(plain.rows) if wanted.budget == "auto" else wanted.budget
        floor = plain.correct - budget * plain.rows - 1e-9
        allowed = [point for point in candidates if self.points[point].correct >= floor]
        if not allowed:
            return max(candidates, key=lambda point: self.points[point].correct)
        gain = score or (lambda point: self.points[point].hard_correct)
        return max(allowed, key=lambda point: (gain(point), self.points[point].correct))

    def curves(self) -> dict[str, list[CurvePoint]]:
        curves: dict[str, list[CurvePoint]] = {}
        for point, hits in self.points.items():
            curves.setdefault(point.rule, []).append(CurvePoint(point.strength, hits.accuracy, hits.hard_accuracy))
        return curves
