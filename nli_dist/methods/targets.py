"""What a method's loss is told about a batch: its labels, its other columns, and how far the run has got."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nli_dist.data.corpus import ID, NO_SINGLE_LABEL, POSSIBLE_LABELS, ROW_WEIGHT
from nli_dist.errors import InputError


@dataclass(frozen=True)
class Targets:
    """One whole batch, with its rows in the same order as the method's outputs.

    `targets[NAME]` is one of the columns that the method lists in `columns`: a float32 tensor if the column holds
    numbers, and otherwise a list. Use `cross_entropy`, or `log_probability` and `mean`, for a classification loss. They
    apply the run's row and class weights, and handle rows that are only known not to be entailment.
    """

    label: Tensor
    """Each row's label, as an index into the logits. A `non-entailment` row in three-way training has -100."""
    columns: Mapping[str, Tensor | Callable[[], list[Any]]] = field(default_factory=dict)
    """A list is fetched from the other workers only if it is read."""
    step: int = 1
    """The optimizer step that this batch belongs to, from 1."""
    steps: int = 1
    """The run's number of steps."""
    _read: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, name: str) -> Any:
        if name not in self.columns:
            raise InputError(
                f"The method reads the column '{name}' without listing it. Add it to its class's `columns`."
            )
        if name not in self._read:
            column = self.columns[name]
            self._read[name] = column() if callable(column) else column
        return self._read[name]

    @property
    def ids(self) -> list[Any]:
        """Each row's id as the user wrote it, or else its position in its set, from 1."""
        return self[ID]

    @property
    def progress(self) -> float:
        """The share of the run's steps that are done: 0 at the first step, and nearly 1 at the last."""
        return (self.step - 1) / self.steps

    @property
    def weight(self) -> Tensor:
        """Each row's own weight times its class's. Both are 1 unless the recipe sets them."""
        return self[ROW_WEIGHT] if ROW_WEIGHT in self.columns else torch.ones_like(self.label, dtype=torch.float32)

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """The batch's weighted mean cross-entropy."""
        return self.mean(-self.log_probability(logits.log_softmax(1)))

    def log_probability(self, log_probabilities: Tensor) -> Tensor:
        """For each row, the log of the probability that its label gets. For `non-entailment`, that is two labels' sum."""
        if POSSIBLE_LABELS in self.columns:
            return log_probabilities.masked_fill(self[POSSIBLE_LABELS] == 0, -torch.inf).logsumexp(1)
        return log_probabilities.gather(1, self.label[:, None])[:, 0]

    def mean(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ w·value / Σ w over the rows, where w is `weight`, times `weights` if they are given. It is 0 if all w are."""
        if ROW_WEIGHT in self.columns:
            weights = self.weight if weights is None else self.weight * weights
        return values.mean() if weights is None else (weights * values).sum() / weights.sum().clamp(min=1e-12)

    def ignored(self) -> list[str]:
        """A sentence for each thing that the recipe asked for and that the loss has not read."""
        lost = {
            ROW_WEIGHT: "the row and class weights have no effect. Use targets.cross_entropy or targets.mean.",
            POSSIBLE_LABELS: f"non-entailment rows, whose label is {NO_SINGLE_LABEL}, teach it nothing. "
            "Use targets.cross_entropy or targets.log_probability.",
        }
        return [
            f"With this method's loss, {effect}"
            for name, effect in lost.items()
            if name in self.columns and name not in self._read
        ]
