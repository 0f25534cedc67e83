"""The training methods. To add one, write a module in this folder and add a line to `METHODS`.

The formulas in these modules share their symbols: z is the model's logits, y the gold label, CE the cross-entropy, b a
shortcut expert's probabilities, and t a teacher's probabilities. A shortcut expert is a weak model, such as one that
sees only the hypothesis, so the rows that it gets right are those that a shortcut can answer.
"""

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
