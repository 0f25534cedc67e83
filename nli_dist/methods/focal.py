"""The debiased focal loss (Karimi Mahabadi et al. 2020)."""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.config.fields import Number
from nli_dist.methods.base import ExpertOptions, Method, expert_doubt
from nli_dist.methods.targets import Targets


class FocalOptions(ExpertOptions):
    gamma: Number = 2.0


class Focal(Method[FocalOptions]):
    """loss = mean of (1 − b_y)^γ·CE"""

    schema = FocalOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        each = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(expert_doubt(targets) ** self.options.gamma * each)}
