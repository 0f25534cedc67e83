"""The `study` section: variants of a recipe, each trained with several seeds."""

import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Seed


class StudySection(Settings):
    variants: dict[str, dict[str, Any] | None] = Field(min_length=1)
    """Each variant's overrides, by dotted key."""
    seeds: tuple[Seed, ...] = Field((0, 1, 2), min_length=1)
    baseline: str | None = None
    columns: tuple[str, ...] = ()
    concurrency: Auto | AtLeastOne = "auto"

    @field_validator("variants")
    @classmethod
    def _plain(cls, variants: dict[str, dict[str, Any] | None]) -> dict[str, dict[str, Any] | None]:
        for name, overrides in variants.items():
            if not re.fullmatch(r"\w[\w.+-]{0,59}", name):
                raise ValueError(
                    f"'{name}' cannot name a variant's folder. Use letters, digits, '.', '+', '-' and '_'."
                )
            if fixed := [
                key for key in overrides or {} if key.split(".")[0] in ("output_dir", "seed", "mlflow", "study")
            ]:
                raise ValueError(f"the variant '{name}' cannot set {fixed[0]}.")
        return variants

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.baseline is not None and self.baseline not in self.variants:
            raise ValueError(f"the baseline '{self.baseline}' is not among the variants.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed stands twice.")
        return self

    @property
    def reference(self) -> str:
        return self.baseline or next(iter(self.variants))
