"""Where a run stands. With the weights and AdamW's moments, this is all that a resume needs.

The next batch, the learning rate and the random numbers of a step are functions of its number, so none is stored.
"""

from typing import Any

from pydantic import BaseModel, Field


class State(BaseModel):
    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    evaluations_since_best: int = 0
    stopped: str | None = None
    """Why the run ended before its last step: `patience` or `search`."""
    fitted: dict[str, Any] = Field(default_factory=dict)
    activations: dict[str, str] = Field(default_factory=dict)
    """Of each head, by its name in the network. Heads from `train.init_from` bring their own."""
    notices: list[str] = Field(default_factory=list)
    """What the user must be told, which only the workers could find out."""
    timed_pairs: int = 0
    timed_seconds: float = 0.0
    waited_seconds: float = 0.0

    def tell(self, *notices: str) -> None:
        self.notices += [notice for notice in notices if notice not in self.notices]

    def observe(self, score: float, patience: int | None) -> bool:
        """Take in this step's validation score, and say whether it is the best so far."""
        if self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.evaluations_since_best = self.step, score, 0
            return True
        self.evaluations_since_best += 1
        if patience is not None and self.evaluations_since_best >= patience:
            self.stopped = "patience"
        return False

    @property
    def pairs_per_second(self) -> float | None:
        return self.timed_pairs / self.timed_seconds if self.timed_seconds else None
