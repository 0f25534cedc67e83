"""Confidence regularisation (Utama et al. 2020)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nli_dist.data.corpus import BY_RULE, TEACHER
from nli_dist.methods.base import ExpertOptions, Method, TeacherOptions, expert_doubt
from nli_dist.methods.targets import Targets


class ConfRegOptions(ExpertOptions, TeacherOptions):
    pass


class ConfReg(Method[ConfRegOptions]):
    """loss = CE(z, t^(1 − b_y) renormalised): the surer the expert is of a row's label, the flatter the teacher's answer.

    A row whose label is true by construction keeps that label.
    """

    schema = ConfRegOptions
    columns = (TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        own = outputs["logits"].log_softmax(1)
        flattened = (expert_doubt(targets)[:, None] * targets[TEACHER]).softmax(1)
        each = torch.where(targets[BY_RULE] > 0, targets.log_probability(own), (flattened * own).sum(1))
        return {"loss": targets.mean(-each)}
