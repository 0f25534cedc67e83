"""The methods, by name. A new one is a file in this folder and a line in `METHODS`."""

from typing import Any

from nli_dist.methods import baseline, corsair, focal, ldcrn, learned_mixin, multihead, product, reweight
from nli_dist.methods.base import Method

METHODS: dict[str, type[Method[Any]]] = {
    "baseline": baseline.Baseline,
    "ldcrn": ldcrn.Ldcrn,
    "multihead": multihead.Multihead,
    "reweight": reweight.Reweight,
    "product": product.Product,
    "learned_mixin": learned_mixin.LearnedMixin,
    "focal": focal.Focal,
    "corsair": corsair.Corsair,
}
