"""The `tune` section, which defines a hyperparameter search."""

import itertools
import math
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Objective, Seed
from nli_dist.config.recipes import is_within
from nli_dist.errors import suggestion

_NEVER_SEARCHED = (
    *("output_dir", "mlflow", "tune", "k8s"),
    *("data.test", "data.suites", "data.validation_suite", "data.cache_dir"),
)


class Dimension(Settings):
    """The values that a search may give one setting. Exactly one field is set."""

    uniform: tuple[float, float] | None = None
    """A number is drawn uniformly from `[low, high]`."""
    loguniform: tuple[float, float] | None = None
    """A number is drawn from `[low, high]`, uniformly on a logarithmic scale. `low` must be above 0."""
    integer: tuple[int, int] | None = None
    """A whole number is drawn from `[low, high]`, including both ends."""
    choice: tuple[Any, ...] | None = None
    """One value is drawn from this list."""
    grid: tuple[Any, ...] | None = None
    """Every value of this list is tried, in every combination with the values of the other grids."""

    @model_validator(mode="before")
    @classmethod
    def _check_kind(cls, ranges: Any) -> Any:
        if not isinstance(ranges, dict) or sum(value is not None for value in ranges.values()) != 1:
            raise ValueError(
                "give one of {uniform: [a, b]}, {loguniform: [a, b]}, {integer: [a, b]}, {choice: [...]}, {grid: [...]}."
            )
        for kind, values in ranges.items():
            if kind not in cls.model_fields:
                raise ValueError(f"'{kind}' is not a kind of range. {suggestion(str(kind), cls.model_fields)}")
            if kind in ("uniform", "loguniform", "integer") and isinstance(values, list) and len(values) != 2:
                raise ValueError(f"{kind} takes two numbers, [low, high].")
        return ranges

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if bounds := self.uniform or self.loguniform or self.integer:
            if bounds[0] >= bounds[1]:
                raise ValueError(f"the range's low end, {bounds[0]}, must be below its high end, {bounds[1]}.")
            if self.loguniform and bounds[0] <= 0:
                raise ValueError("a loguniform range must lie above 0.")
        elif not (self.choice or self.grid):
            raise ValueError("the list of values is empty.")
        return self

    def examples(self) -> list[Any]:
        """Return a few values to check before the search starts. If these are valid, every value that is drawn will be.

        They are all values of a list, or the two ends of a range. A range of real numbers also gives a value between its
        ends that is not whole, so that such a range is refused for a setting that takes whole numbers.
        """
        if bounds := self.uniform or self.loguniform:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
        return list(self.integer or self.choice or self.grid or ())


class TuneSection(Settings):
    """The space to search, the number of trials, and how they are chosen and stopped."""

    space: dict[str, Dimension] = Field(min_length=1)
    """A mapping from each dotted key to the values that it may take. A searched key overrides the recipe's value.
    `output_dir`, `data.test`, `data.suites`, `data.validation_suite`, `data.cache_dir` and the sections `mlflow`,
    `tune` and `k8s` cannot be searched."""
    trials: AtLeastOne = 16
    """The number of trials. It must be at least the number of points in the grid. If every key is a grid, the search
    ends after the last point. Raising it extends a finished search."""
    search: Literal["optuna", "random"] = "optuna"
    """How values are drawn: `optuna` uses Optuna's TPE sampler after 4 random trials, and `random` draws all of them at
    random."""
    objective: Objective = "robust_accuracy"
    """The validation score to maximise, measured after debiasing: `robust_accuracy`, `accuracy`, `macro_f1`,
    `worst_slice`, or `suite`, the mean on `data.validation_suite`. Plain accuracy favours trials that do not debias.
    The default is `suite` in a search that has a validation suite."""
    scheduler: Literal["asha", "none"] = "asha"
    """`asha` stops weak trials early, judging them by their scores without debiasing. With `none`, every trial runs to
    its end."""
    grace_evaluations: AtLeastOne = 1
    """The number of evaluations after which ASHA first judges a trial."""
    reduction_factor: int = Field(3, ge=2)
    """ASHA lets one in this many trials continue each time, and judges again after this many times as many evaluations.
    With the defaults, the best third continues after the 1st, 3rd and 9th evaluation, and so on."""
    concurrency: Auto | AtLeastOne = "auto"
    """The number of trials that run at once. `auto` is as many as the cluster holds or can grow to hold, with one GPU
    or core for each worker and 3 GB for each trial. With `scale.workers=auto`, the trials share the cluster equally."""
    seed: Seed = 0
    """The seed for drawing the trials' values."""

    @field_validator("space")
    @classmethod
    def _check_keys(cls, space: dict[str, Dimension]) -> dict[str, Dimension]:
        for key in space:
            if key == "data" or any(is_within(key, fixed) for fixed in _NEVER_SEARCHED):
                raise ValueError(f"'{key}' cannot be searched: it is the same for all trials.")
        return space

    @model_validator(mode="after")
    def _check_grid_size(self) -> Self:
        points = math.prod(len(dimension.grid) for dimension in self.space.values() if dimension.grid)
        if points > self.trials:
            raise ValueError(f"the grid has {points} points, but tune.trials={self.trials}. Raise it, or use `choice`.")
        return self

    @property
    def grid(self) -> list[dict[str, Any]]:
        """Every combination of the values of the keys that are grids. Trials take these in turn."""
        axes = {key: dimension.grid for key, dimension in self.space.items() if dimension.grid}
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]

    @property
    def budget(self) -> int:
        """The number of trials to run. If every key is a grid, that is the number of points in the grid."""
        return len(self.grid) if all(dimension.grid for dimension in self.space.values()) else self.trials
