"""Just train twice (Liu et al. 2021)."""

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
    first_steps: AtLeastOne | None = None
    """How long the first model trains. None is one epoch."""

    @property
    def teacher_source(self) -> TeacherSource:
        return {"train.epochs": 1, "train.max_steps": self.first_steps, "train.eval_every": 10**9}


class Jtt(Method[JttOptions]):
    """loss = Σ w·CE / Σ w, with w = `upweight` for the rows that a briefly trained baseline gets wrong, and 1 for the rest."""

    schema = JttOptions
    columns = (TEACHER, BY_RULE)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        first = targets[TEACHER]
        chosen = torch.full_like(first, -torch.inf).scatter(1, first.argmax(1, keepdim=True), 0)
        wrong = (targets.log_probability(chosen) < 0) & (targets[BY_RULE] == 0)
        each = -targets.log_probability(outputs["logits"].log_softmax(1))
        return {"loss": targets.mean(each, torch.where(wrong, self.options.upweight, 1.0))}
