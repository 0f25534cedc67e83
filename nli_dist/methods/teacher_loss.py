"""The loss that makes a student imitate its teacher. `distill` uses it, and `train.teacher` adds it to any other method."""

from torch import Tensor

from nli_dist.data.corpus import BY_RULE, TEACHER
from nli_dist.methods.targets import Targets


def teacher_cross_entropy(logits: Tensor, targets: Targets, temperature: float = 1.0) -> Tensor:
    """Return each row's cross-entropy against the teacher's probabilities, with both softened by the temperature."""
    return -((targets[TEACHER] / temperature).softmax(1) * (logits / temperature).log_softmax(1)).sum(1)


def with_teacher_loss(terms: dict[str, Tensor], logits: Tensor, targets: Targets, weight: float) -> dict[str, Tensor]:
    """Return a method's loss terms with `weight` times the teacher's loss added, and logged as `teacher_loss`.

    The teacher does not answer rows that a rule labelled, such as word-order twins, so their own label stands in for its answer.
    """
    gold = -targets.log_probability(logits.log_softmax(1))
    loss = targets.mean(teacher_cross_entropy(logits, targets).where(targets[BY_RULE] == 0, gold))
    return terms | {"loss": terms["loss"] + weight * loss, "teacher_loss": loss}
