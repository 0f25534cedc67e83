"""Just train twice (Liu et al. 2021) gives more weight to the rows that a first, briefly trained model gets wrong.

The first model is a baseline, which is trained and cached as a teacher is.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from nli_dist.config.fields import AtLeastOne, Positive
from nli_dist.config.schema import TeacherSource
from nli_dist.data.corpus import BY_RULE, TEACHER
from nli_dist.methods.base import Method, MethodOptions
from nli_dist.methods.targets import Targets


class JttOptions(MethodOptions):
    upweight: Positive = 6.0
    """The weight of the rows that the first model gets wrong. Other rows have the weight 1."""
    first_steps: AtLeastOne | None = None
    """The number of steps for which the first model trains. The default is one epoch."""

    @property
    def teacher_source(self) -> TeacherSource:
        return {"train.epochs": 1, "train.max_steps": self.first_steps, "train.eval_every": 10**9}


class Jtt(Method[JttOptions]):
    """The loss is Σ w·CE / Σ w, where w is `upweight` for the first model's mistakes, and 1 for other rows."""

    schema = JttOptions
    columns = (TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        first = targets[TEACHER]
        # These log-probabilities are 0 for the label that the first model predicts, and −∞ for the others.
        chosen = torch.full_like(first, -torch.inf).scatter(1, first.argmax(1, keepdim=True), 0)
        wrong = (targets.log_probability(chosen) < 0) & (targets[BY_RULE] == 0)
        row_losses = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(row_losses, torch.where(wrong, self.options.upweight, 1.0))}
