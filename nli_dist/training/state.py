"""A run's progress. Together with the weights and AdamW's moments, it is all that is needed to resume the run.

A step's batches, learning rate and random numbers are functions of the step's number, so they are not stored.
"""

from typing import Any

from pydantic import BaseModel, Field


class State(BaseModel):
    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    evaluations_since_best: int = 0
    averaged_steps: list[int] = Field(default_factory=list)
    """With `train.average_last`, the steps of the latest evaluations, whose weights are averaged."""
    keeps_initial: bool = False
    """Whether the weights of step 0 are stored, for `train.keep_initial`."""
    before_training: dict[str, Any] | None = None
    """The validation scores of the model in `train.init_from`, before the first step."""
    stopped: str | None = None
    """The reason why the run ended before its last step: `patience` or `search`."""
    fitted: dict[str, Any] = Field(default_factory=dict)
    """The result of the method's `fit`, which goes into the model's card."""
    activations: dict[str, str] = Field(default_factory=dict)
    """The activation function of each head, by the head's name. A head from `train.init_from` keeps the one it had."""
    notices: list[str] = Field(default_factory=list)
    """Warnings for the user about things that only the workers could find out."""
    timed_pairs: int = 0
    timed_seconds: float = 0.0
    waited_seconds: float = 0.0

    def add_notices(self, *notices: str) -> None:
        self.notices += [notice for notice in notices if notice not in self.notices]

    def record_score(self, score: float, patience: int | None) -> None:
        """Record this step's validation score, which may make it the best step, or stop the run early."""
        if self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.evaluations_since_best = self.step, score, 0
            return
        self.evaluations_since_best += 1
        if patience is not None and self.evaluations_since_best >= patience:
            self.stopped = "patience"

    @property
    def stored_steps(self) -> set[int]:
        """The steps whose weights the final model may need."""
        steps = {*self.averaged_steps, *([0] if self.keeps_initial else [])}
        return steps if self.best_step is None else steps | {self.best_step}

    @property
    def pairs_per_second(self) -> float | None:
        return self.timed_pairs / self.timed_seconds if self.timed_seconds else None
