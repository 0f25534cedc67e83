"""Reweighting (Clark et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.methods.base import ExpertOptions, Method, expert_doubt
from nli_dist.methods.targets import Targets


class Reweight(Method[ExpertOptions]):
    """loss = Σ w·CE / Σ w, with w = 1 − b_y: rows that the expert gets right count less."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        each = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(each, expert_doubt(targets))}
