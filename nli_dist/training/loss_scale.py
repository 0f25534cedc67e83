"""The dynamic loss scale of fp16 training, which keeps small gradients from rounding to zero."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from nli_dist.errors import Diverged

GROWTH_STEPS = 1000


@dataclass
class LossScale:
    """A scale that halves at each overflow, and doubles after `GROWTH_STEPS` steps without one.

    The fields have DeepSpeed's names, because checkpoints store them under those.
    """

    cur_scale: float = 2.0**16
    cur_iter: int = 0
    """The number of steps so far, including skipped ones."""
    last_overflow_iter: int = -1

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})

    def update(self, overflowed: bool) -> None:
        if overflowed and self.cur_scale <= 1:
            raise Diverged(
                f"Training diverged: the gradient overflows fp16 at step {self.cur_iter + 1}, even unscaled. "
                "Try a lower train.lr, or scale.precision=bf16 or fp32."
            )
        if overflowed:
            self.cur_scale, self.last_overflow_iter = self.cur_scale / 2, self.cur_iter
        elif (self.cur_iter - self.last_overflow_iter) % GROWTH_STEPS == 0:
            self.cur_scale *= 2
        self.cur_iter += 1
