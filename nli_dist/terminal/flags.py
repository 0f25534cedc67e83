"""Groups of flags that several commands share.

A group is a function. Its parameters are the flags, and it returns keyword arguments for the command's Python function.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Annotated, Any

from typer import Option

from nli_dist.errors import InputError
from nli_dist.terminal.options import ExpertData, Slices

Command = Callable[..., None]

_RENAMES = re.compile(r"[^<>!]=")  # The = in a label such as <=50K does not rename anything.
_LABELS = "A,B,C|A=B,C=D"


def include(*groups: Callable[..., dict[str, Any]], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the flags of `groups` to a command, except those in `without`. Its `**shared` receives what the groups return."""
    flags = {group: [p for p in _parameters(group) if p.name not in without] for group in groups}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            for group in groups:
                arguments |= group(**{flag.name: arguments.pop(flag.name) for flag in flags[group]})
            command(**arguments)

        # Typer finds a command's flags in its signature and its annotations.
        parameters = [*_parameters(command), *(flag for group in groups for flag in flags[group])]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]


def _column(text: str) -> Any:
    return Option(metavar="NAME", help=text)


def reading(
    premise_column: Annotated[str | None, _column("The premise's column. `a.b` names a nested field.")] = None,
    hypothesis_column: Annotated[str | None, _column("The hypothesis's column.")] = None,
    label_column: Annotated[str | None, _column("The label's column.")] = None,
    id_column: Annotated[str | None, _column("The column to pass through as `id`.")] = None,
    group_column: Annotated[
        str | None, _column("The column that says which rows belong together, such as a document's id.")
    ] = None,
    labels: Annotated[
        str | None, Option(metavar=_LABELS, help="What the labels 0, 1, 2... mean, or a new name for each label.")
    ] = None,
    no_header: Annotated[
        bool, Option("--no-header", help="The first line is data. The columns are named 1, 2, 3...")
    ] = False,
    encoding: Annotated[str, Option(help="The text files' encoding.")] = "utf-8",
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Skip and count bad rows.")] = False,
) -> dict[str, Any]:
    """Return the `reading` argument, which says how to read the user's data. It has the same keys as in a recipe."""
    columns = {"premise": premise_column, "hypothesis": hypothesis_column, "label": label_column}
    settings = {
        "columns": columns | {"id": id_column, "group": group_column},
        "labels": parse_labels(labels, "--labels"),
        "encoding": encoding,
        "skip_bad_rows": skip_bad_rows,
    }
    return {"reading": settings | ({"header": False} if no_header else {})}


def model_labels(
    model_labels: Annotated[
        str | None,
        Option(metavar=_LABELS, help="The model's labels in the order of its logits, or a new name for each."),
    ] = None,
) -> dict[str, Any]:
    return {"model_labels": parse_labels(model_labels, "--model-labels")}


def keep(
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy this column into each output line.")] = None,
) -> dict[str, Any]:
    return {"keep": keep or ()}


def suites(
    suites: Annotated[
        list[str] | None,
        Option("--suite", metavar="DIR", help="A folder in which each file is a set. NAME=DIR names it."),
    ] = None,
) -> dict[str, Any]:
    return {"suites": suites or ()}


def cluster(
    cluster: Annotated[
        bool, Option("--cluster", help="Run on Ray: the cluster in RAY_ADDRESS, or this machine.")
    ] = False,
) -> dict[str, Any]:
    return {"cluster": cluster}


def subsets(slices: Slices = None, expert_data: ExpertData = None) -> dict[str, Any]:
    return {"slices": slices or (), "expert_data": expert_data}


def debias(
    rule: Annotated[str | None, Option(help="A debiasing rule. Default: the one saved with the model.")] = None,
    strength: Annotated[float | None, Option(help="A debiasing strength. Default: the saved one.")] = None,
) -> dict[str, Any]:
    return {"rule": rule, "strength": strength}


def inference(
    precision: Annotated[
        str, Option(metavar="fp32|bf16|int8", help="A lower precision is faster, and slightly less exact.")
    ] = "fp32",
    long: Annotated[
        str,
        Option(metavar="auto|window|cut", help="`auto` reads all of a long premise, in windows. `cut` truncates it."),
    ] = "auto",
    max_length: Annotated[
        int | None, Option(metavar="TOKENS", help="The most tokens to read at once, up to the encoder's limit.")
    ] = None,
    window: Annotated[int | None, Option(metavar="TOKENS", help="How much of the premise is in a window.")] = None,
    window_label: Annotated[
        str | None, Option(metavar="LABEL", help="The label that one window is enough for. Default: entailment.")
    ] = None,
) -> dict[str, Any]:
    long_pairs = {"long": long, "max_length": max_length, "window": window, "window_label": window_label}
    return {"precision": precision, **long_pairs}


def parse_labels(text: str | None, flag: str) -> list[str] | dict[str, str] | None:
    """Parse `A,B,C` into a list of names, or `A=B,C=D` into a mapping from each old name to its new name."""
    if not text:
        return None
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise InputError(f"{flag} has an empty name. Remove the extra comma.")
    if not any(map(_RENAMES.search, items)):
        return items
    renamed: dict[str, str] = {}
    for item in items:
        old, _, new = map(str.strip, item.rpartition("="))
        if not (old and new):
            raise InputError(f"{flag} takes a list (A,B,C) or new names (A=B,C=D), not a mix: '{item}' is not A=B.")
        if renamed.setdefault(old, new) != new:
            raise InputError(f"{flag} gives '{old}' two new names, '{renamed[old]}' and '{new}'.")
    return renamed
