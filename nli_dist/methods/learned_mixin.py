"""Learned mixin (Clark et al. 2019) is a product of experts in which the model learns how far to trust the expert.

A gate computes that trust for each row. An optional penalty on entropy keeps the gate from ignoring the expert. The
gate and the expert are used only in training.
"""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.functional import softplus

from nli_dist.config.fields import Number
from nli_dist.methods.base import ExpertOptions, Method, Outputs
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.heads import Head


class LearnedMixinOptions(ExpertOptions):
    entropy_weight: Number = 0.0
    """The weight of the entropy penalty, which keeps the model from ignoring the expert. Use 0.03 for the variant with
    that penalty (LM-H)."""


class LearnedMixin(Method[LearnedMixinOptions]):
    """The loss is CE(log softmax z + g·log b) + entropy_weight·H(softmax(g·log b)), where H is the entropy.

    The gate g = softplus(Linear(u)) is the trust in the expert, and u is the pair's [CLS] state.
    """

    schema = LearnedMixinOptions

    def build(self) -> None:
        super().build()
        self.gate = nn.Linear(self.encoder.width, 1)

    def forward(self, batch: Batch) -> Outputs:
        pair = self.encoder(batch)[0]
        return {"logits": self.head(pair), "gate": self.gate(pair)}

    def plain_head(self) -> Head | None:
        return self.head

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        trusted = (softplus(outputs["gate"]) * targets["expert"]).log_softmax(1)
        task = targets.cross_entropy(outputs["logits"].log_softmax(1) + trusted)
        entropy = -(trusted.exp() * trusted).sum(1).mean()
        return {"loss": task + self.options.entropy_weight * entropy, "task_loss": task, "entropy_loss": entropy}
