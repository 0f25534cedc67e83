"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_READING = "Reading the data"

Words = Annotated[
    list[str] | None,
    Argument(
        metavar="[RECIPE] [KEY=VALUE]...", help="A YAML recipe, and settings that override it.", show_default=False
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A run's folder, an MLflow URI, or a Hugging Face classifier.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Rule = Annotated[str | None, Option(help="A debiasing rule, in place of the model's own.")]
Strength = Annotated[float | None, Option(help="A debiasing strength, in place of the model's own.")]
Slices = Annotated[list[str] | None, Option("--slice", metavar="COLUMN", help="Also score each value of this column.")]
Out = Annotated[str, Option("--out", metavar="DIR", help="Where the page and its files go.")]
ExpertData = Annotated[
    str | None, Option(metavar="DATA", help="A training set, whose n-gram expert decides what is hard.")
]
ModelLabels = Annotated[
    str | None, Option(metavar="A,B,C", help="A Hugging Face model's labels, if it does not name them.")
]
Cluster = Annotated[
    bool, Option("--cluster", help="Spread the work on Ray: the cluster in RAY_ADDRESS, or this machine.")
]

PremiseColumn = Annotated[str | None, Option(metavar="NAME", help="The premise's column.", rich_help_panel=_READING)]
HypothesisColumn = Annotated[
    str | None, Option(metavar="NAME", help="The hypothesis's column.", rich_help_panel=_READING)
]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The label's column.", rich_help_panel=_READING)]
IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="A column to pass through as `id`.", rich_help_panel=_READING)
]
Labels = Annotated[
    str | None, Option(metavar="A,B,C", help="What the labels 0, 1, 2... mean.", rich_help_panel=_READING)
]
Encoding = Annotated[str, Option(help="The text files' encoding.", rich_help_panel=_READING)]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="Skip and count bad rows.", rich_help_panel=_READING)]


def split(names: str | None) -> list[str] | None:
    return names.split(",") if names else None


def reading(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's reading flags, picked from its arguments, as a recipe would hold them."""
    columns = {name: arguments.get(f"{name}_column") for name in ("premise", "hypothesis", "label", "id")}
    return {
        "columns": columns,
        "labels": split(arguments.get("labels")),
        "encoding": arguments["encoding"],
        "skip_bad_rows": arguments["skip_bad_rows"],
    }


def recipe_and_overrides(words: list[str] | None) -> tuple[str | None, list[str]]:
    if words and ("=" not in words[0] or (Path(words[0][:4000]).suffix in (".yaml", ".yml") and _is_file(words[0]))):
        return words[0], words[1:]
    return None, words or []


def _is_file(word: str) -> bool:
    try:
        return Path(word).is_file()
    except OSError:
        return False
