"""The `study` section, which defines variants of a recipe to train with several seeds and compare."""

import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Seed


class StudySection(Settings):
    """The variants and seeds of a study, and the scores that its table shows."""

    variants: dict[str, dict[str, Any] | None] = Field(min_length=1)
    """A mapping from each variant's name to its overrides, by dotted key. A variant cannot set `output_dir`, `seed`, or
    a key of `mlflow` or `study`."""
    seeds: tuple[Seed, ...] = Field((0, 1, 2), min_length=1)
    """Each variant is trained once with each of these seeds. With one seed, the table has no deviations or
    intervals."""
    baseline: str | None = None
    """The name of the variant that the others are compared with. The default is the first one."""
    columns: tuple[str, ...] = ()
    """The scores in the table. Each is a set's name, for its accuracy, or a path into its scores, such as `test.hard`.
    A suite's name means its mean, and `SUITE.SET` one of its sets. A test set that no column names gets a column too,
    and so does each test suite's mean. A column whose set is missing is left out, with a warning."""
    concurrency: Auto | AtLeastOne = "auto"
    """The number of runs that train at once. `auto` is as many as the cluster holds or can grow to hold, or one if the
    runs use the local backend. With `scale.backend=auto`, a number above 1 makes the study use Ray."""

    @field_validator("variants")
    @classmethod
    def _check_variants(cls, variants: dict[str, dict[str, Any] | None]) -> dict[str, dict[str, Any] | None]:
        for name, overrides in variants.items():
            if not re.fullmatch(r"\w[\w.+-]{0,59}", name):
                raise ValueError(
                    f"'{name}' cannot name a variant's folder. Use letters, digits, '.', '+', '-' and '_'."
                )
            for key in overrides or {}:
                if key.split(".")[0] in ("output_dir", "seed", "mlflow", "study"):
                    raise ValueError(f"the variant '{name}' cannot set {key}.")
        return variants

    @model_validator(mode="after")
    def _check_baseline_and_seeds(self) -> Self:
        if self.baseline is not None and self.baseline not in self.variants:
            raise ValueError(f"the baseline '{self.baseline}' is not among the variants.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("study.seeds lists the same seed twice.")
        return self

    @property
    def reference(self) -> str:
        """The name of the baseline variant, whether it was set or is the default."""
        return self.baseline or next(iter(self.variants))
