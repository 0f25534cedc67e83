"""A table of rows with a model's logits. Every score, prediction and comparison is computed from a stream of these."""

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
    """Return the labels in which a model is scored on a set with these numbers of rows for each label.

    A set with `non-entailment` rows is scored as entailed or not, unless more of its rows are neutral or contradiction.
    It is then scored in three labels, and any answer but entailment is correct for a `non-entailment` row.
    """
    alignment = align(model, label_counts)
    exact = sum(label_counts.get(label, 0) for label in NLI[1:])
    if set(model) == set(NLI) and exact > label_counts.get(NOT_ENTAILMENT, 0):
        return Alignment(tuple(model), tuple(range(len(model))))
    return alignment


def gold_labels(possible: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return each row's gold label. If `possible` allows several for a row, take the one with the highest logit."""
    return possible.argmax(1) if possible.sum(1).max(initial=0) < 2 else np.where(possible, logits, -np.inf).argmax(1)


@dataclass(frozen=True)
class Scored:
    """A model's answers for one table of a set's rows. `gold`, `correct` and `frontier` need a labelled set."""

    table: pa.Table
    logits: Logits
    probabilities: np.ndarray
    """The probabilities of the model's labels, after debiasing."""
    alignment: Alignment
    debias: Debias = field(default_factory=Debias)
    hard: np.ndarray | None = None
    """Whether each row is in the hard subset, which holds the rows where the shortcut expert does not help."""
    expert_correct: np.ndarray | None = None
    """Whether the shortcut expert alone answers each row correctly."""
    unreadable: Sequence[str | None] = ()
    """For each row of a labelled set, None if the tokenizer can read it, or else the reason."""

    @cached_property
    def possible(self) -> np.ndarray:
        """A `[rows, labels]` mask of the labels that are correct for each row."""
        return possible_labels(self.table["label"], self.alignment.labels)

    @cached_property
    def gold(self) -> np.ndarray:
        return gold_labels(self.possible, self.probabilities)

    @cached_property
    def group_keys(self) -> np.ndarray:
        """The key of each row's group. If `score_rows` did not add groups to the table, rows are grouped by premise."""
        return Groups().keys(self.table)

    @cached_property
    def choices(self) -> np.ndarray:
        """The model's label for each row, as an index of its own labels."""
        return self.logits.choices(self.debias)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The model's label for each row, mapped to the set's labels, or `NO_ANSWER` for a row that has a problem."""
        return np.where(self.answered, np.array(self.alignment.from_model)[self.choices], NO_ANSWER)

    @cached_property
    def problems(self) -> list[str | None]:
        """For each row, None if it has a label, or else the reason. A row without a label counts as wrong."""
        unreadable = self.unreadable or [None] * len(self.table)
        return [reason or self.logits.problems.get(row) for row, reason in enumerate(unreadable)]

    @cached_property
    def answered(self) -> np.ndarray:
        return np.array([reason is None for reason in self.problems], bool)

    @cached_property
    def too_long(self) -> np.ndarray:
        """Whether each row has no label although the tokenizer can read it."""
        return ~self.answered & [reason is None for reason in self.unreadable or [None] * len(self.table)]

    @cached_property
    def evidence(self) -> dict[int, list[int]]:
        return self.logits.evidence(self.debias)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.gold

    @cached_property
    def merged(self) -> np.ndarray:
        """The probabilities of the labels that the set is scored in."""
        return self.probabilities @ np.eye(len(self.alignment.labels))[list(self.alignment.from_model)]

    @cached_property
    def confidence(self) -> np.ndarray:
        """The probability of each answer. For a correct answer, the probabilities of all correct labels are summed."""
        of_answer = self.merged[np.arange(len(self.merged)), self.predicted]
        return np.where(self.correct, (self.merged * self.possible).sum(1), of_answer)

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts.of(self.table["premise"].to_pylist(), self.table["hypothesis"].to_pylist())

    def gold_name(self, row: int) -> str:
        return NOT_ENTAILMENT if self.possible[row].sum() > 1 else self.alignment.labels[self.gold[row]]

    def name_of(self, prediction: int) -> str | None:
        return None if prediction == NO_ANSWER else self.alignment.labels[prediction]

    def frontier(self, strengths: Iterable[float] = ()) -> Frontier:
        """Score every rule at the standard strengths, at that of `debias`, and at `strengths`."""
        if self.hard is None:
            return Frontier()
        possible, tried = self.possible & self.answered[:, None], [self.debias.strength, *strengths]
        return Frontier.of(self.logits, possible, self.hard, self.alignment.from_model, tried)
