"""The `tune` section: what to search, and how."""

import itertools
import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Objective, Seed
from nli_dist.config.recipes import is_within
from nli_dist.errors import suggestion

_NEVER_SEARCHED = ("output_dir", "mlflow", "tune", "k8s", "data.test", "data.cache_dir")


class Dimension(Settings):
    """The values that one key may take. Exactly one field is set, and ranges include both ends."""

    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None
    choice: tuple[Any, ...] | None = None
    grid: tuple[Any, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict) or sum(value is not None for value in given.values()) != 1:
            raise ValueError(
                "give one of {uniform: [a, b]}, {loguniform: [a, b]}, {integer: [a, b]}, {choice: [...]}, {grid: [...]}."
            )
        for kind, values in given.items():
            if kind not in cls.model_fields:
                raise ValueError(f"'{kind}' is not a kind of range. {suggestion(str(kind), cls.model_fields)}")
            if kind in ("uniform", "loguniform", "integer") and isinstance(values, list) and len(values) != 2:
                raise ValueError(f"{kind} takes two numbers, [low, high].")
        return given

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if bounds := self.uniform or self.loguniform or self.integer:
            if bounds[0] >= bounds[1]:
                raise ValueError(f"the range's low end, {bounds[0]}, must be below its high end, {bounds[1]}.")
            if self.loguniform and bounds[0] <= 0:
                raise ValueError("a loguniform range must lie above 0.")
        elif not (self.choice or self.grid):
            raise ValueError("the list of values is empty.")
        return self

    def examples(self) -> list[Any]:
        """Values that are all valid if any draw is: each of a list, or a range's ends and a fraction between them."""
        if bounds := self.uniform or self.loguniform:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
        return list(self.integer or self.choice or self.grid or ())


class TuneSection(Settings):
    space: dict[str, Dimension] = Field(min_length=1)
    trials: AtLeastOne = 16
    search: Literal["optuna", "random"] = "optuna"
    objective: Objective = "robust_accuracy"
    scheduler: Literal["asha", "none"] = "asha"
    grace_evaluations: AtLeastOne = 1
    reduction_factor: int = Field(3, ge=2)
    concurrency: Auto | AtLeastOne = "auto"
    seed: Seed = 0

    @field_validator("space")
    @classmethod
    def _searchable(cls, space: dict[str, Dimension]) -> dict[str, Dimension]:
        for key in space:
            if key == "data" or any(is_within(key, fixed) for fixed in _NEVER_SEARCHED):
                raise ValueError(f"'{key}' cannot be searched: it is the same for all trials.")
        return space

    @model_validator(mode="after")
    def _covers_the_grid(self) -> Self:
        points = math.prod(len(dimension.grid) for dimension in self.space.values() if dimension.grid)
        if points > self.trials:
            raise ValueError(f"the grid has {points} points, but tune.trials={self.trials}. Raise it, or use `choice`.")
        return self

    @property
    def grid(self) -> list[dict[str, Any]]:
        """Every combination of the grid's keys. Trials take them in turn."""
        axes = {key: dimension.grid for key, dimension in self.space.items() if dimension.grid}
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]

    @property
    def budget(self) -> int:
        """A space that is all grid needs no more trials than it has points."""
        return len(self.grid) if all(dimension.grid for dimension in self.space.values()) else self.trials
