"""How long a run is, how often it is evaluated, and its learning rate at each step."""

import math
from dataclasses import dataclass

from nli_dist.config.schema import TrainSection

MOST_STEPS_BY_DEFAULT = 1000
"""Neither the default warm-up nor the default gap between evaluations is longer than this."""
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
        """`max_steps` overrides `epochs`. A last step that is short of batches takes them from the next epoch."""
        batches = self.settings.epochs * math.ceil(self.rows / self.settings.batch_size)
        by_epochs = math.ceil(batches / self.settings.accumulate)
        return by_epochs if self.settings.max_steps is None else self.settings.max_steps

    @property
    def warmup_steps(self) -> int:
        """By default, the warm-up is a tenth of the run."""
        given = self.settings.warmup_steps
        return min(self.steps // 10, MOST_STEPS_BY_DEFAULT) if given == "auto" else given

    @property
    def eval_every(self) -> int:
        """By default, a run is evaluated ten times, or less often where its validation set would make that slow."""
        if self.settings.eval_every != "auto":
            return self.settings.eval_every
        rows_per_step = self.settings.batch_size * self.settings.accumulate
        affordable = _TRAINED_ROWS_PER_VALIDATED_ROW * self.validation_rows / rows_per_step
        return min(math.ceil(max(self.steps / 10, affordable, 1)), MOST_STEPS_BY_DEFAULT)

    def lr(self, step: int) -> float:
        """For steps counted from 1: linear warm-up from 0, then linear decay, as Transformers' default schedule."""
        done, warmup = step - 1, self.warmup_steps
        return self.settings.lr * (done / warmup if done < warmup else (self.steps - done) / (self.steps - warmup))

    def batches_after(self, step: int) -> range:
        return range(step * self.settings.accumulate, self.steps * self.settings.accumulate)
