"""Group DRO (Sagawa et al. 2020) trains for the worst group of rows, by giving more weight to groups with a high loss.

DRO stands for distributionally robust optimisation. A group is the rows that have one label and one value of
`group_by`, such as the contradictions with a high word overlap.
"""

from collections.abc import Mapping, Sequence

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
_FREE = -1
_LENGTHS, _MAX_LENGTH = ("length_difference", "hypothesis_length"), 1000
"""These columns are made after the rows are checked, so their values are limited instead: greater ones count as this."""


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
        # The groups are kept in tables of a fixed size, so that a step never has to read a value back from a GPU.
        values = 2 * _MAX_LENGTH if self.options.group_by in _LENGTHS else MAX_VALUES
        slots = (self.n_labels + 1) * (values + 1) + 1
        self.group_keys = torch.full((slots,), _FREE)
        """The key of each group that has been seen, in the order of their first appearance."""
        self.group_logits = torch.zeros(slots, dtype=torch.float64)
        """The logarithm of each group's weight, before the weights are normalised."""

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        row_losses = -targets.log_probability(outputs["logits"].log_softmax(1))
        if "log_weights" in vars(self):
            self._migrate(vars(self).pop("log_weights"), targets)
        self.group_keys, self.group_logits = (
            table.to(row_losses.device) for table in (self.group_keys, self.group_logits)
        )
        keys = self._keys(targets)
        self._add_groups(keys, targets.weight > 0)
        members = (self.group_keys[:, None] == keys) * targets.weight
        sizes = members.sum(1)
        means = members @ row_losses / sizes.where(sizes > 0, 1)
        self.group_logits = self.group_logits + self.options.step_size * means.detach().double()
        weights = self.group_logits.masked_fill(self.group_keys == _FREE, -torch.inf).softmax(0).nan_to_num().float()
        return {"loss": weights @ means, "worst_group_loss": means.max(), "top_weight": weights.max()}

    def _keys(self, targets: Targets) -> Tensor:
        """Return an integer for each row, which is the same for the rows of one group."""
        name, column = self.options.group_by, self.options.columns[0]
        if name in _LENGTHS:
            targets = Targets(targets.label, {column: targets[column].clamp(-_MAX_LENGTH, _MAX_LENGTH)})
        codes = FLAGS[name].holds(targets[column]).long() if name in FLAGS else targets.codes(column)
        return codes * (self.n_labels + 1) + (targets.label + 1).clamp(min=0)

    def _add_groups(self, keys: Tensor, counts: Tensor) -> None:
        """Give the next free slots to the groups that are new among the rows that count."""
        is_new = counts & (keys[:, None] != self.group_keys).all(1)
        is_first = is_new & ~((keys[:, None] == keys) & is_new).tril(-1).any(1)
        slots = (self.group_keys != _FREE).sum() + is_first.cumsum(0) - 1
        last_slot = len(self.group_keys) - 1  # It stays free, and takes the writes of all other rows.
        self.group_keys = self.group_keys.scatter(0, slots.where(is_first, last_slot), keys.where(is_first, _FREE))

    def _migrate(self, log_weights: dict[str, float], targets: Targets) -> None:
        """Fill the tables from a checkpoint of an earlier release, which names each group by the text "LABEL VALUE"."""
        column = self.options.columns[0]
        for slot, (group, logit) in enumerate(log_weights.items()):
            label, value = group.split(" ", 1)
            if self.options.group_by in FLAGS:
                code = int(value == "True")
            else:
                values = torch.tensor([float(value)]) if isinstance(targets[column], Tensor) else lambda v=value: [v]
                code = int(Targets(torch.zeros(1), {column: values}).codes(column))
            self.group_keys[slot], self.group_logits[slot] = code * (self.n_labels + 1) + max(int(label) + 1, 0), logit
