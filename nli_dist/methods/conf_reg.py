"""Confidence regularisation (Utama et al. 2020) trains on a teacher's probabilities, flattened where a shortcut works.

The surer the shortcut expert is of a row's gold label, the flatter that row's target becomes. So the model does not
learn to be confident on the rows that a shortcut can answer.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from nli_dist.data.corpus import BY_RULE, TEACHER
from nli_dist.methods.base import ExpertOptions, Method, TeacherOptions, expert_doubt
from nli_dist.methods.targets import Targets


class ConfRegOptions(ExpertOptions, TeacherOptions):
    pass


class ConfReg(Method[ConfRegOptions]):
    """The loss is the cross-entropy of z against t^(1 − b_y), normalised to sum to 1.

    A word-order twin, whose label is true by construction, is trained on that label instead.
    """

    schema = ConfRegOptions
    columns = (TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        log_p = outputs["logits"].log_softmax(1)
        flattened = (expert_doubt(targets)[:, None] * targets[TEACHER]).softmax(1)
        log_likelihoods = torch.where(targets[BY_RULE] > 0, targets.log_probability(log_p), (flattened * log_p).sum(1))
        return {"loss": targets.mean(-log_likelihoods)}
