"""How long a run is, and its learning rate at each step."""

import math
from dataclasses import dataclass

from nli_dist.config.schema import TrainSection


@dataclass(frozen=True)
class Schedule:
    settings: TrainSection
    rows: int

    @property
    def steps(self) -> int:
        """`max_steps` overrides `epochs`. A last step that is short of batches takes them from the next epoch."""
        batches = self.settings.epochs * math.ceil(self.rows / self.settings.batch_size)
        by_epochs = math.ceil(batches / self.settings.accumulate)
        return by_epochs if self.settings.max_steps is None else self.settings.max_steps

    def lr(self, step: int) -> float:
        """For steps counted from 1: linear warm-up from 0, then linear decay, as Transformers' default schedule."""
        done, warmup = step - 1, self.settings.warmup_steps
        return self.settings.lr * (done / warmup if done < warmup else (self.steps - done) / (self.steps - warmup))

    def batches_after(self, step: int) -> range:
        return range(step * self.settings.accumulate, self.steps * self.settings.accumulate)
