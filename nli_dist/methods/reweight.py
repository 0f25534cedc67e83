"""Reweighting (Clark et al. 2019) gives less weight to the rows that a shortcut expert gets right."""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.methods.base import ExpertOptions, Method, expert_doubt
from nli_dist.methods.targets import Targets


class Reweight(Method[ExpertOptions]):
    """The loss is Σ w·CE / Σ w over the batch, where w = 1 − b_y."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        row_losses = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(row_losses, expert_doubt(targets))}
