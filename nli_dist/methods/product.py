"""Product of experts (Clark et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.methods.base import ExpertOptions, Method
from nli_dist.methods.targets import Targets


class Product(Method[ExpertOptions]):
    """loss = CE(log softmax z + log b): the model learns what the expert does not know."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"loss": targets.cross_entropy(outputs["logits"].log_softmax(1) + targets["expert"])}
