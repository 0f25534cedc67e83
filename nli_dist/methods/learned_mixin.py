"""Learned mixin, with or without its entropy penalty (Clark et al. 2019)."""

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


class LearnedMixin(Method[LearnedMixinOptions]):
    """loss = CE(log softmax z + g·log b) + β·H(softmax(g·log b)), with g = softplus(Linear(u)) the trust in the expert."""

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
