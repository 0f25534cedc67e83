"""The debiased focal loss (Karimi Mahabadi et al. 2020) shrinks the loss of rows that a shortcut expert gets right."""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.config.fields import Number
from nli_dist.methods.base import ExpertOptions, Method, expert_doubt
from nli_dist.methods.targets import Targets


class FocalOptions(ExpertOptions):
    gamma: Number = 2.0
    """The exponent γ in a row's factor (1 − p)^γ, where p is the expert's probability for the gold label. 0 gives the
    ordinary cross-entropy."""


class Focal(Method[FocalOptions]):
    """The loss is the mean over rows of (1 − b_y)^γ·CE."""

    schema = FocalOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        row_losses = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(expert_doubt(targets) ** self.options.gamma * row_losses)}
