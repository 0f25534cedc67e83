"""Reweighting (Clark et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.functional import cross_entropy

from nli_dist.methods.base import ExpertOptions, Method, Targets


class Reweight(Method[ExpertOptions]):
    """loss = Σ w·CE / Σ w, with w = 1 − b_y: rows that the expert gets right count less."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        weights = targets.expert_doubt
        each = cross_entropy(outputs["logits"], targets.label, reduction="none")
        return {"loss": (weights * each).sum() / weights.sum().clamp(min=1e-12)}
