"""Product of experts (Clark et al. 2019) trains the model together with a fixed shortcut expert, and predicts without it.

The loss is computed from the product of their probabilities. So the model gains nothing from learning what the expert
already knows.
"""

from collections.abc import Mapping

from torch import Tensor

from nli_dist.methods.base import ExpertOptions, Method
from nli_dist.methods.targets import Targets


class Product(Method[ExpertOptions]):
    """The loss is CE(log softmax z + log b)."""

    schema = ExpertOptions

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"loss": targets.cross_entropy(outputs["logits"].log_softmax(1) + targets["expert"])}
