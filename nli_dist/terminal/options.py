"""Single arguments and flags that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RecipeArguments = Annotated[
    list[str] | None,
    Argument(
        metavar="[RECIPE] [KEY=VALUE]...", help="A YAML recipe, and settings that override it.", show_default=False
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's folder, an MLflow URI, or a Hugging Face classifier.")]
LabelledSet = Annotated[str, Argument(metavar="DATA", help="A labelled set.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Slices = Annotated[
    list[str] | None, Option("--slice", metavar="COLUMN", help="Also report on each value of this column.")
]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder for the report and its files.")]
ExpertData = Annotated[
    str | None,
    Option(metavar="DATA", help="A training set. An n-gram expert fitted on it decides which rows are hard."),
]


def recipe_and_overrides(arguments: list[str] | None) -> tuple[str | None, list[str]]:
    """Split the arguments. The first one is the recipe if it has no `=`, or if it names an existing YAML file."""
    if not arguments:
        return None, []
    first, *rest = arguments
    # Unlike Path.is_file, os.path.isfile raises no error for an override that is too long to be a file name.
    if "=" not in first or (Path(first).suffix in (".yaml", ".yml") and os.path.isfile(first)):  # noqa: PTH113
        return first, rest
    return None, arguments
