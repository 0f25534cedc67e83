"""Group DRO (Sagawa et al. 2020) trains for the worst group of rows, by giving more weight to groups with a high loss.

DRO stands for distributionally robust optimisation. A group is the rows that have one label and one value of
`group_by`, such as the contradictions with a high word overlap.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nli_dist.config.fields import Number, Text
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.io.readers.columns import KEEP
from nli_dist.methods.base import Method, MethodOptions
from nli_dist.methods.targets import Targets
from nli_dist.text.artifacts import FLAGS

MAX_VALUES = 200


class GroupDroOptions(MethodOptions):
    group_by: Text = "overlap"
    """What divides each label's rows into groups: an artifact (`length`, `overlap`, `subset` or `negation`),
    `training_set`, or a column of the training data with up to 200 values."""
    step_size: Number = 0.01
    """How fast the groups' weights change. At each batch, a group's weight is multiplied by exp(step_size × its mean
    loss)."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (FLAGS[self.group_by].feature if self.group_by in FLAGS else self.group_by,)

    def check_rows(self, sets: Sequence[Rows]) -> None:
        column, values = KEEP + self.group_by, set()
        if self.group_by in ("id", "source_id", "expert", "teacher", "possible_labels"):
            raise InputError(f"method.group_by={self.group_by} would give each row a group of its own.")
        for shards in (rows.shards for rows in sets if column in rows.shards.read(0).column_names):
            for index in range(len(shards.sizes)):
                values.update(shards.read(index, [column])[column].unique().to_pylist())
                if len(values) > MAX_VALUES:
                    raise InputError(
                        f"method.group_by: {self.group_by!r} has over {MAX_VALUES} values, which is the limit."
                    )


class GroupDro(Method[GroupDroOptions]):
    """The loss is Σ q_g·L_g, where L_g is the mean CE of group g in the batch and q_g is the group's weight.

    Each batch first multiplies q_g by exp(step_size·L_g), and normalises q over the groups seen so far. A group that is
    not in the batch keeps its weight, and adds nothing to the loss.
    """

    schema = GroupDroOptions

    def build(self) -> None:
        super().build()
        self.log_weights: dict[str, float] = {}

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        row_losses = -targets.log_probability(outputs["logits"].log_softmax(1))
        groups = [
            f"{label} {value}" for label, value in zip(targets.label.tolist(), self._values(targets), strict=True)
        ]
        present = sorted({group for group, weight in zip(groups, targets.weight.tolist(), strict=True) if weight})
        if not present:
            return dict.fromkeys(("loss", "worst_group_loss", "top_weight"), 0 * row_losses.sum())
        in_group = torch.tensor([[of_row == group for of_row in groups] for group in present], device=row_losses.device)
        members = in_group * targets.weight
        means = members @ row_losses / members.sum(1)
        for group, mean in zip(present, means.tolist(), strict=True):
            self.log_weights[group] = self.log_weights.get(group, 0.0) + self.options.step_size * mean
        order = [*present, *sorted(self.log_weights.keys() - present)]
        weights = torch.tensor([self.log_weights[group] for group in order], dtype=torch.float64).softmax(0).to(means)
        return {"loss": weights[: len(present)] @ means, "worst_group_loss": means.max(), "top_weight": weights.max()}

    def _values(self, targets: Targets) -> list[Any]:
        """Return each row's value of `group_by`."""
        name, column = self.options.group_by, targets[self.options.columns[0]]
        if name in FLAGS:
            return FLAGS[name].holds(column).tolist()
        return column.tolist() if isinstance(column, Tensor) else column
