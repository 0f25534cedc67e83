"""`Targets`, which gives a method's loss the labels and other columns of a batch."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nli_dist.data.corpus import ID, NO_SINGLE_LABEL, POSSIBLE_LABELS, ROW_WEIGHT
from nli_dist.errors import InputError

CODES = "\0codes"
"""A column's name with this ending names a function in `Targets.columns` that gives the column's codes."""


def text_code(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(str(value).encode(errors="replace"), digest_size=6).digest())


@dataclass(frozen=True)
class Targets:
    """The labels and other columns of one whole batch, with its rows in the same order as the method's outputs.

    `targets[NAME]` returns a column that the method lists in `Method.columns`. It is a float32 tensor if the column holds
    numbers, and otherwise a list.

    Build a classification loss from `cross_entropy`, or from `log_probability` and `mean`. These apply the run's row and
    class weights. They also handle `non-entailment` rows in three-way training, which may be neutral or contradiction.

    Attributes:
        label: Each row's label, as an index into the logits. It is -100 for a `non-entailment` row in three-way training.
        columns: The other columns, by name. A column that is a list is given as a function, so that it is fetched from
            the other workers only if the loss reads it.
        step: The optimizer step that this batch belongs to, counted from 1.
        steps: The number of steps in the whole run.

    Example:
        nli-dist passes a `Targets` to `Method.losses`. Build one yourself to test a loss.

        >>> targets = Targets(torch.tensor([0, 1]), {"trust": torch.tensor([1.0, 0.0])})
        >>> probabilities = torch.tensor([[0.5, 0.5], [0.75, 0.25]])
        >>> row_losses = -targets.log_probability(probabilities.log())
        >>> row_losses
        tensor([0.6931, 1.3863])
        >>> targets.mean(row_losses, targets["trust"])
        tensor(0.6931)
    """

    label: Tensor
    columns: Mapping[str, Tensor | Callable[[], Any]] = field(default_factory=dict)
    step: int = 1
    steps: int = 1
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

    def codes(self, name: str) -> Tensor:
        """Return an integer below 2⁴⁸ for each row's value of a column, which is the same for equal values.

        Unlike reading a column of text, this does not make the host wait for a GPU.
        """
        if name + CODES in self.columns:
            return self[name + CODES]
        column = self[name]
        if isinstance(column, Tensor):
            return column.float().contiguous().view(torch.int32).long() % 2**32
        return torch.tensor([text_code(value) for value in column], device=self.label.device)

    @property
    def ids(self) -> list[Any]:
        """Each row's id as the user wrote it. In a set without ids, it is the row's position, counted from 1."""
        return self[ID]

    @property
    def progress(self) -> float:
        """The share of the run's steps that are done: 0 at the first step, and nearly 1 at the last."""
        return (self.step - 1) / self.steps

    @property
    def weight(self) -> Tensor:
        """Each row's weight, multiplied by the weight of its class. Both are 1 unless the recipe sets them."""
        return self[ROW_WEIGHT] if ROW_WEIGHT in self.columns else torch.ones_like(self.label, dtype=torch.float32)

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """Return the weighted mean cross-entropy of the batch.

        Args:
            logits: A `[rows, labels]` tensor.
        """
        return self.mean(-self.log_probability(logits.log_softmax(1)))

    def log_probability(self, log_probabilities: Tensor) -> Tensor:
        """Return, for each row, the log-probability of its gold label.

        For a `non-entailment` row in three-way training, the probabilities of neutral and contradiction are added.

        Args:
            log_probabilities: A `[rows, labels]` tensor, such as `logits.log_softmax(1)`.
        """
        if POSSIBLE_LABELS in self.columns:
            return log_probabilities.masked_fill(self[POSSIBLE_LABELS] == 0, -torch.inf).logsumexp(1)
        return log_probabilities.gather(1, self.label[:, None])[:, 0]

    def mean(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the mean of the values, weighted by `weight`. It is 0 if all weights are 0.

        Args:
            values: One value for each row.
            weights: A further weight for each row, which is multiplied by `weight`.
        """
        if ROW_WEIGHT in self.columns:
            weights = self.weight if weights is None else self.weight * weights
        return values.mean() if weights is None else (weights * values).sum() / weights.sum().clamp(min=1e-12)

    def ignored(self) -> list[str]:
        """Return a warning if the loss has not read the weights, and one if it has not handled `non-entailment`
        rows."""
        effects = {
            ROW_WEIGHT: "the row and class weights have no effect. Use targets.cross_entropy or targets.mean.",
            POSSIBLE_LABELS: f"non-entailment rows, whose label is {NO_SINGLE_LABEL}, teach it nothing. "
            "Use targets.cross_entropy or targets.log_probability.",
        }
        return [
            f"With this method's loss, {effect}"
            for name, effect in effects.items()
            if name in self.columns and name not in self._read
        ]
