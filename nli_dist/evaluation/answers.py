"""A model's answer to each row of a set, with the row's group. Intervals and tests need these, and not only counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nli_dist.evaluation.intervals import accuracy_design_effect, accuracy_interval, design_effect, group_numbers

Subset = tuple[str, ...]
"""The name of some of a set's rows, such as `("hard",)` or `("slice", "genre", "fiction")`."""


@dataclass(frozen=True)
class AnswersPart:
    """The answers to one table of rows, in about 11 bytes a row."""

    keys: np.ndarray
    gold: np.ndarray
    predicted: np.ndarray
    subsets: Mapping[Subset, np.ndarray]
    """Which rows are in each subset of the set, such as a slice, at a bit for each row."""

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
    """The answers to a whole set."""

    def __init__(self, parts: Sequence[AnswersPart]) -> None:
        self._parts = parts
        keys = np.concatenate([part.keys for part in parts])
        self.groups, self.group_count = group_numbers(keys), len(np.unique(keys))
        self.gold = np.concatenate([part.gold for part in parts])
        self.predicted = np.concatenate([part.predicted for part in parts])

    @cached_property
    def correct(self) -> np.ndarray:
        return self.gold == self.predicted

    def rows_in(self, subset: Subset) -> np.ndarray:
        return np.concatenate([part.rows_in(subset) for part in self._parts])

    def interval(self, subset: Subset) -> list[float]:
        """The 95% interval of the accuracy on a subset that has rows."""
        rows = self.rows_in(subset)
        return list(accuracy_interval(self.correct[rows], group_numbers(self.groups[rows])))

    def design_effect(self) -> float:
        """The largest design effect of the accuracy and of how much too often each label is given.

        Dividing counts by it makes a test that takes rows to be independent safe for this set.
        """
        surpluses = (
            (self.predicted == label).astype(int) - (self.gold == label) for label in np.unique(self.predicted)
        )
        effects = [design_effect(surplus - surplus.mean(), self.groups) for surplus in surpluses]
        return max(accuracy_design_effect(self.correct, self.groups), *effects)
