"""The debiased focal loss (Karimi Mahabadi et al. 2020)."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.functional import cross_entropy

from nli_dist.config.schema import Number
from nli_dist.methods.base import ExpertOptions, Method, Targets


class FocalOptions(ExpertOptions):
    gamma: Number = 2.0


class Focal(Method[FocalOptions]):
    """loss = mean of (1 − b_y)^γ·CE"""

    schema = FocalOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        each = cross_entropy(outputs["logits"], targets.label, reduction="none")
        return {"loss": (targets.expert_doubt**self.options.gamma * each).mean()}
