"""Keep a model's answer to every row with the row's group, because intervals and tests need more than counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nli_dist.evaluation.intervals import accuracy_design_effect, accuracy_interval, design_effect, group_numbers

Subset = tuple[str, ...]
"""The name of a subset of a set's rows, such as `("hard",)` or `("slice", "genre", "fiction")`."""


@dataclass(frozen=True)
class AnswersPart:
    """The answers to one table of rows, stored in about 11 bytes for each row."""

    keys: np.ndarray
    gold: np.ndarray
    predicted: np.ndarray
    subsets: Mapping[Subset, np.ndarray]
    """A bit mask of the rows in each subset."""

    @staticmethod
    def of(
        keys: np.ndarray, gold: np.ndarray, predicted: np.ndarray, subsets: Mapping[Subset, np.ndarray]
    ) -> "AnswersPart":
        packed = {name: np.packbits(rows) for name, rows in subsets.items()}
        return AnswersPart(keys, gold.astype(np.int8), predicted.astype(np.int8), packed)

    def rows_in(self, subset: Subset) -> np.ndarray:
        packed = self.subsets.get(subset)
        return np.zeros(len(self.gold), bool) if packed is None else np.unpackbits(packed, count=len(self.gold)) > 0


class Answers:
    """The gold label, the prediction and the group of every row of a set."""

    def __init__(self, parts: Sequence[AnswersPart]) -> None:
        self._parts = parts
        keys = np.concatenate([part.keys for part in parts])
        self.groups, self.group_count = group_numbers(keys), len(np.unique(keys))
        self.gold = np.concatenate([part.gold for part in parts])
        self.predicted = np.concatenate([part.predicted for part in parts])
        self.correct = self.gold == self.predicted

    def rows_in(self, subset: Subset) -> np.ndarray:
        return np.concatenate([part.rows_in(subset) for part in self._parts])

    def interval(self, subset: Subset) -> list[float]:
        """Return the 95% confidence interval of the accuracy on a subset, which must not be empty."""
        rows = self.rows_in(subset)
        return list(accuracy_interval(self.correct[rows], group_numbers(self.groups[rows])))

    def design_effect(self) -> float:
        """Return the largest design effect among those of the accuracy and of the over-prediction of each label.

        A test that assumes independent rows is safe for this set once its counts are divided by this number.
        """
        labels = np.unique(self.predicted)
        surpluses = ((self.predicted == label).astype(int) - (self.gold == label) for label in labels)
        effects = [design_effect(surplus - surplus.mean(), self.groups) for surplus in surpluses]
        return max(accuracy_design_effect(self.correct, self.groups), *effects)
