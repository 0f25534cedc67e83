"""Debias logits at inference as `main − strength·shortcut`, and choose the rule and the strength on validation data."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nli_dist.config.schema import DebiasSection
from nli_dist.errors import InputError, suggestion

if TYPE_CHECKING:
    from nli_dist.evaluation.windows import Windows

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
    windows: tuple["Windows", ...] = ()
    """The windows of the rows that were not read whole. For those rows, `plain` and `rules` mean nothing."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """By row, why a pair could be read neither whole nor in windows."""

    @staticmethod
    def zeros(rows: int, labels: int, rules: Iterable[str]) -> "Logits":
        def blank() -> np.ndarray:
            return np.zeros((rows, labels), np.float32)

        return Logits(blank(), {rule: (blank(), blank()) for rule in rules}, np.zeros(rows, bool))

    @staticmethod
    def joined(parts: Sequence["Logits"]) -> "Logits":
        def side(rule: str, number: int) -> np.ndarray:
            return np.concatenate([part.rules[rule][number] for part in parts])

        placed = list(zip(accumulate((len(part.plain) for part in parts), initial=0), parts, strict=False))
        return Logits(
            np.concatenate([part.plain for part in parts]),
            {rule: (side(rule, 0), side(rule, 1)) for rule in parts[0].rules},
            np.concatenate([part.cut_rows for part in parts]),
            tuple(replace(each, rows=each.rows + start) for start, part in placed for each in part.windows),
            {start + row: problem for start, part in placed for row, problem in part.problems.items()},
        )

    @property
    def cut_rows(self) -> np.ndarray:
        return np.zeros(len(self.plain), bool) if self.cut is None else self.cut

    @property
    def truncated(self) -> int:
        return int(self.cut_rows.sum())

    @property
    def whole(self) -> np.ndarray:
        """Whether each row was read in one pass, so that its logits are in `plain` and `rules`."""
        whole = np.ones(len(self.plain), bool)
        whole[list(self.problems)] = False
        for each in self.windows:
            whole[each.rows] = False
        return whole

    def fill(self, rows: np.ndarray, other: "Logits") -> None:
        """Write `other`, which has a row for each of `rows`, over those rows of these logits."""
        self.plain[rows], self.cut_rows[rows] = other.plain, other.cut_rows
        for rule, (main, shortcut) in other.rules.items():
            self.rules[rule][0][rows], self.rules[rule][1][rows] = main, shortcut

    def take(self, rows: np.ndarray) -> "Logits":
        """Return a copy of some rows that were read in one pass."""
        rules = {rule: (main[rows], shortcut[rows]) for rule, (main, shortcut) in self.rules.items()}
        return Logits(self.plain[rows], rules, self.cut_rows[rows])

    def at(self, debias: Debias) -> np.ndarray:
        if debias.rule == NONE:
            return self.plain
        main, shortcut = self.rules[debias.rule]
        return main - debias.strength * shortcut

    def scaled(self, debias: Debias, temperature: float) -> np.ndarray:
        """Return the debiased logits divided by a temperature. Their softmax gives the probabilities."""
        scores = self.at(debias).astype(np.float64) / temperature
        if not np.isfinite(scores).all():
            raise InputError("The model's logits are not finite: its weights or its debiasing strength are too large.")
        return scores

    def choices(self, debias: Debias) -> np.ndarray:
        """Return the index of the label that each row gets."""
        choices = self.at(debias).argmax(1)
        for answers in (each.answers(debias) for each in self.windows):
            choices[answers.rows] = answers.choices
        return choices

    def evidence(self, debias: Debias) -> dict[int, list[int]]:
        """Return the start and the end of the window that decided, for each row that was read in windows."""
        parts = (each.answers(debias) for each in self.windows)
        return {
            row: span for each in parts for row, span in zip(each.rows.tolist(), each.evidence.tolist(), strict=True)
        }

    def correct(self, debias: Debias, possible: np.ndarray, from_model: Sequence[int]) -> np.ndarray:
        """Return which rows are correct with this debiasing. `from_model` maps each logit to a column of `possible`."""
        return possible[np.arange(len(possible)), np.array(from_model)[self.choices(debias)]]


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


def check_rule(rule: str, offered: Collection[str], what: str) -> None:
    if rule != NONE and rule not in offered:
        raise InputError(f"{what} does not offer the debiasing rule '{rule}'. {suggestion(rule, [NONE, *offered])}")
