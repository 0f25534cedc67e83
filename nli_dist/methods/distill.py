"""Distillation (Hinton et al. 2015)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nli_dist.config.fields import Fraction, Positive
from nli_dist.config.schema import TeacherSource
from nli_dist.data.corpus import BY_RULE, BY_TEACHER, TEACHER
from nli_dist.methods.base import Method, TeacherOptions
from nli_dist.methods.targets import Targets


class DistillOptions(TeacherOptions):
    teacher: TeacherSource
    weight: Fraction = 0.5
    temperature: Positive = 1.0

    @property
    def learns_from_unlabelled(self) -> bool:
        return True


class Distill(Method[DistillOptions]):
    """loss = (1 − w)·CE(z, y) + w·T²·CE(z / T, t^(1/T) renormalised), where t is the teacher's probabilities.

    w is 1 for a row that has only a teacher's label, and 0 for one whose label is true by construction.
    """

    schema = DistillOptions
    columns = (TEACHER, BY_TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        logits, temperature = outputs["logits"], self.options.temperature
        gold = -targets.log_probability(logits.log_softmax(1))
        soft = -((targets[TEACHER] / temperature).softmax(1) * (logits / temperature).log_softmax(1)).sum(1)
        weight = targets[BY_TEACHER].clamp(min=self.options.weight) * (1 - targets[BY_RULE])
        return {"loss": targets.mean(torch.lerp(gold, temperature**2 * soft, weight))}
