"""Rows with a model's logits. Every score, prediction and comparison is made from a stream of these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import possible_labels
from nli_dist.data.groups import Groups
from nli_dist.evaluation.debias import Debias, Frontier, Logits
from nli_dist.labels import NLI, NOT_ENTAILMENT, Alignment, align
from nli_dist.text.artifacts import Artifacts

NO_ANSWER = -1
"""The prediction for a row that the model cannot read."""


def scoring_alignment(model: Sequence[str], label_counts: Mapping[str, int]) -> Alignment:
    """The labels in which a model is scored on a set that has so many rows of each label.

    A set with `non-entailment` rows is scored as entailed or not, unless more of its rows are neutral or contradiction.
    It is then scored in three labels, and any answer but entailment is right for a `non-entailment` row.
    """
    alignment = align(model, label_counts)
    exact = sum(label_counts.get(label, 0) for label in NLI[1:])
    if set(model) == set(NLI) and exact > label_counts.get(NOT_ENTAILMENT, 0):
        return Alignment(tuple(model), tuple(range(len(model))))
    return alignment


def gold_labels(possible: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Each row's label, from its `possible_labels`. A row that has several takes the one with the highest logit."""
    return possible.argmax(1) if possible.sum(1).max(initial=0) < 2 else np.where(possible, logits, -np.inf).argmax(1)


@dataclass(frozen=True)
class Scored:
    """A model's answers for one table of a set's rows. `gold`, `correct` and `frontier` need a labelled set."""

    table: pa.Table
    logits: Logits
    probabilities: np.ndarray
    """Over the model's labels, after `debias`."""
    alignment: Alignment
    debias: Debias = field(default_factory=Debias)
    hard: np.ndarray | None = None
    expert_correct: np.ndarray | None = None
    """Which rows the expert behind `hard` answers rightly by itself."""
    unreadable: Sequence[str | None] = ()
    """For each row of a labelled set, None or why the model cannot read it. Such a row has no answer, and is wrong."""

    @cached_property
    def possible(self) -> np.ndarray:
        """`[rows, labels]`: true for each of the alignment's labels that is right for a row."""
        return possible_labels(self.table["label"], self.alignment.labels)

    @cached_property
    def gold(self) -> np.ndarray:
        return gold_labels(self.possible, self.probabilities)

    @cached_property
    def group_keys(self) -> np.ndarray:
        """`score_rows` puts the groups of a labelled set in its tables. Without those, rows are grouped by premise."""
        return Groups().keys(self.table)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The model's own argmax, merged afterwards where the set has fewer labels, or else `NO_ANSWER`."""
        return np.where(self.answered, np.array(self.alignment.from_model)[self.probabilities.argmax(1)], NO_ANSWER)

    @cached_property
    def answered(self) -> np.ndarray:
        return np.array([reason is None for reason in self.unreadable or [None] * len(self.table)], bool)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.gold

    @cached_property
    def merged(self) -> np.ndarray:
        """The probabilities of the labels that the set is scored in."""
        return self.probabilities @ np.eye(len(self.alignment.labels))[list(self.alignment.from_model)]

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability of the answer. Where a row has several right labels and is answered rightly, that of them all."""
        own = self.merged[np.arange(len(self.merged)), self.predicted]
        return np.where(self.correct, (self.merged * self.possible).sum(1), own)

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts.of(self.table["premise"].to_pylist(), self.table["hypothesis"].to_pylist())

    def gold_name(self, row: int) -> str:
        """A row's label as a report shows it."""
        return NOT_ENTAILMENT if self.possible[row].sum() > 1 else self.alignment.labels[self.gold[row]]

    def name_of(self, prediction: int) -> str | None:
        return None if prediction == NO_ANSWER else self.alignment.labels[prediction]

    def frontier(self, strengths: Iterable[float] = ()) -> Frontier:
        """At the usual strengths, that of `debias`, and `strengths`. Windows give none: a strength would choose its own."""
        if self.hard is None or self.logits.evidence is not None:
            return Frontier()
        tried = [self.debias.strength, *strengths]
        return Frontier.of(
            self.logits, self.possible & self.answered[:, None], self.hard, self.alignment.from_model, tried
        )
