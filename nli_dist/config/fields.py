"""The types that settings share. The numeric ones refuse `true` and `false`, which pydantic would read as 1 and 0."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false.")
    return value


Number = Annotated[float, Field(ge=0), BeforeValidator(_no_booleans)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_booleans)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_booleans)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_no_booleans)]
AtLeastOne = Annotated[int, Field(ge=1), BeforeValidator(_no_booleans)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_no_booleans)]
Text = Annotated[str, Field(min_length=1)]
Auto = Literal["auto"]
Objective = Literal["accuracy", "robust_accuracy", "macro_f1", "worst_slice", "suite"]
"""The validation scores by which a checkpoint or a search's trial can be chosen."""
