"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Also write this column in each row's line.")]
Out = Annotated[str, Option("--out", metavar="DIR", help="Where the page and its files go.")]
ExpertData = Annotated[
    str | None, Option(metavar="DATA", help="A training set, whose n-gram expert decides what is hard.")
]
ModelLabels = Annotated[
    str | None,
    Option(metavar="A,B,C|A=B,C=D", help="The model's labels in the order of its logits, or a new name for each."),
]
Precision = Annotated[
    str,
    Option(metavar="fp32|bf16|int8", help="Of the matrix products. A lower one is faster, and slightly less exact."),
]
_LONG_PAIRS = "Long pairs"
Long = Annotated[
    str,
    Option(metavar="cut|window", help="`window` reads all of a long premise, in parts.", rich_help_panel=_LONG_PAIRS),
]
MaxLength = Annotated[
    int | None,
    Option(metavar="TOKENS", help="The most to read at once, up to the encoder's limit.", rich_help_panel=_LONG_PAIRS),
]
Window = Annotated[
    int | None, Option(metavar="TOKENS", help="How much of the premise is in a window.", rich_help_panel=_LONG_PAIRS)
]
WindowLabel = Annotated[
    str | None,
    Option(metavar="LABEL", help="What one window can establish, if not entailment.", rich_help_panel=_LONG_PAIRS),
]
Cluster = Annotated[
    bool, Option("--cluster", help="Spread the work on Ray: the cluster in RAY_ADDRESS, or this machine.")
]


def recipe_and_overrides(words: list[str] | None) -> tuple[str | None, list[str]]:
    if words and ("=" not in words[0] or (Path(words[0][:4000]).suffix in (".yaml", ".yml") and _is_file(words[0]))):
        return words[0], words[1:]
    return None, words or []


def _is_file(word: str) -> bool:
    try:
        return Path(word).is_file()
    except OSError:
        return False
