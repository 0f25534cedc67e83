"""A run's schedule: its number of steps, how often it is evaluated, and its learning rate at each step."""

import math
from dataclasses import dataclass

from nli_dist.config.schema import TrainSection

_MAX_AUTO_STEPS = 1000
"""The upper limit on the default warm-up, and on the default number of steps between evaluations."""
_TRAINED_ROWS_PER_VALIDATED_ROW = 3
"""Scoring a row costs about a third of training on it, so at this ratio evaluations add about a tenth to a run's time."""


@dataclass(frozen=True)
class Schedule:
    settings: TrainSection
    rows: int
    """The number of training rows in an epoch."""
    validation_rows: int = 0

    @property
    def steps(self) -> int:
        """The number of optimizer steps. If the last one lacks batches, it takes them from the next epoch."""
        batches = self.settings.epochs * math.ceil(self.rows / self.settings.batch_size)
        by_epochs = math.ceil(batches / self.settings.accumulate)
        return by_epochs if self.settings.max_steps is None else self.settings.max_steps

    @property
    def warmup_steps(self) -> int:
        """By default, the warm-up is a tenth of the run."""
        steps = self.settings.warmup_steps
        return min(self.steps // 10, _MAX_AUTO_STEPS) if steps == "auto" else steps

    @property
    def eval_every(self) -> int:
        """By default, a run is evaluated ten times, or less often where its validation set would make that slow."""
        if self.settings.eval_every != "auto":
            return self.settings.eval_every
        rows_per_step = self.settings.batch_size * self.settings.accumulate
        affordable = _TRAINED_ROWS_PER_VALIDATED_ROW * self.validation_rows / rows_per_step
        return min(math.ceil(max(self.steps / 10, affordable, 1)), _MAX_AUTO_STEPS)

    def lr(self, step: int) -> float:
        """Return the learning rate of a step, counted from 1. It rises and then falls linearly, as in Transformers."""
        done, warmup = step - 1, self.warmup_steps
        return self.settings.lr * (done / warmup if done < warmup else (self.steps - done) / (self.steps - warmup))

    def batches_after(self, step: int) -> range:
        """Return the numbers of the batches that are left after this step."""
        return range(step * self.settings.accumulate, self.steps * self.settings.accumulate)
