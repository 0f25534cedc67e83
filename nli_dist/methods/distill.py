"""Distillation (Hinton et al. 2015) trains on a teacher's probabilities as well as on the gold labels.

The teacher answers with its debiasing rule, so the student can learn a debiased prediction that needs only one pass.
Rows without a label are kept, and learn from the teacher alone.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from nli_dist.config.fields import Fraction, Positive
from nli_dist.config.schema import TeacherSource
from nli_dist.data.corpus import BY_RULE, BY_TEACHER, TEACHER
from nli_dist.methods.base import Method, TeacherOptions
from nli_dist.methods.targets import Targets
from nli_dist.methods.teacher_loss import teacher_cross_entropy


class DistillOptions(TeacherOptions):
    teacher: TeacherSource
    """The teacher: a trained model, or the settings of one to train first."""
    weight: Fraction = 0.5
    """The share of the loss that comes from the teacher's probabilities, from 0 to 1. The rest comes from the gold
    labels."""
    temperature: Positive = 1.0
    """The temperature that softens the teacher's and the student's probabilities before they are compared."""

    @property
    def learns_from_unlabelled(self) -> bool:
        return True


class Distill(Method[DistillOptions]):
    """The loss is (1 − w)·CE(z, y) + w·T²·CE(z / T, t^(1/T) normalised), where w is `weight` and T is `temperature`.

    w is 1 for a row that only a teacher has labelled, and 0 for one that a rule labelled, such as a word-order twin.
    """

    schema = DistillOptions
    columns = (TEACHER, BY_TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        logits, temperature = outputs["logits"], self.options.temperature
        gold = -targets.log_probability(logits.log_softmax(1))
        soft = teacher_cross_entropy(logits, targets, temperature)
        weight = targets[BY_TEACHER].clamp(min=self.options.weight) * (1 - targets[BY_RULE])
        return {"loss": targets.mean(torch.lerp(gold, temperature**2 * soft, weight))}
