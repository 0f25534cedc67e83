"""Product of experts (Clark et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.functional import cross_entropy

from nli_dist.methods.base import ExpertOptions, Method, Targets


class Product(Method[ExpertOptions]):
    """loss = CE(log softmax z + log b): the model learns what the expert does not know."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"loss": cross_entropy(outputs["logits"].log_softmax(1) + targets.log_expert, targets.label)}
