"""The methods, by name. A new one is a file in this folder and a line in `METHODS`."""

from typing import Any

from nli_dist.methods import (
    baseline,
    conf_reg,
    corsair,
    distill,
    focal,
    group_dro,
    jtt,
    ldcrn,
    learned_mixin,
    multihead,
    product,
    reweight,
)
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
    "distill": distill.Distill,
    "conf_reg": conf_reg.ConfReg,
    "group_dro": group_dro.GroupDro,
    "jtt": jtt.Jtt,
}
