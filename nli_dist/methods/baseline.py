"""Plain fine-tuning."""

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
    input: Literal["pair", "hypothesis", "premise"] = "pair"


class Baseline(Method[BaselineOptions]):
    """loss = CE(z), where z reads the [CLS] state, or the mean over tokens of the first and the last layer."""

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
