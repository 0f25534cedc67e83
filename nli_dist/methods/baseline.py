"""Ordinary fine-tuning with cross-entropy, without any debiasing.

Its options can hide the premise or the hypothesis, to measure how much a model learns from one text alone.
"""

from collections.abc import Collection, Mapping
from typing import Literal

from torch import Tensor

from nli_dist.data.packing import Readout, View
from nli_dist.data.tokens import Pairs
from nli_dist.methods.base import Method, MethodOptions, Outputs
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.heads import Head


class BaselineOptions(MethodOptions):
    pooling: Literal["cls", "first_last_avg"] = "cls"
    """What the head reads. `cls` is the last [CLS] state. `first_last_avg` is the mean of the tokens' states in the
    first and the last layer."""
    input: Literal["pair", "hypothesis", "premise"] = "pair"
    """What the model sees: the whole `pair`, only the `hypothesis`, or only the `premise`."""


class Baseline(Method[BaselineOptions]):
    """The loss is CE(z)."""

    schema = BaselineOptions

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        readouts: tuple[Readout] = ("cls" if self.options.pooling == "cls" else "all",)
        if self.options.input == "pair":
            return [View(pairs.premise, pairs.hypothesis, readouts)]
        return [View(getattr(pairs, self.options.input), None, readouts)]

    def forward(self, batch: Batch) -> Outputs:
        return {"logits": self.head(self.encoder(batch, with_first=self.options.pooling != "cls")[0])}

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"loss": targets.cross_entropy(outputs["logits"])}

    def plain_head(self) -> Head | None:
        return self.head if (self.options.pooling, self.options.input) == ("cls", "pair") else None
