"""The flags that say how to read a user's data. Every command that reads data gets them from here."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from nli_dist.errors import InputError

Command = Callable[..., None]

_ROLES = ("premise", "hypothesis", "label", "id", "group")
_RENAMES = re.compile(r"[^<>!]=")  # the label <=50K renames nothing


def _flag(name: str, default: str | bool | None, metavar: str | None, text: str) -> inspect.Parameter:
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text, rich_help_panel="Reading the data")
    kind = str | None if default is None else type(default)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_FLAGS = (
    _flag("premise_column", None, "NAME", "The premise's column. `a.b` names a nested field."),
    _flag("hypothesis_column", None, "NAME", "The hypothesis's column."),
    _flag("label_column", None, "NAME", "The label's column."),
    _flag("id_column", None, "NAME", "The column to pass through as `id`."),
    _flag("group_column", None, "NAME", "The column that says which rows belong together, such as a document's id."),
    _flag("labels", None, "A,B,C|A=B,C=D", "What the labels 0, 1, 2... mean, or a new name for each label."),
    _flag("no_header", False, None, "The first line is data. The columns are named 1, 2, 3..."),
    _flag("encoding", "utf-8", None, "The text files' encoding."),
    _flag("skip_bad_rows", False, None, "Skip and count bad rows."),
)


def reads_data(*, labelled: bool = True) -> Callable[[Command], Command]:
    """Give a command the reading flags. It gets them as its argument `reading`, in the form that a recipe has."""
    flags = [flag for flag in _FLAGS if labelled or flag.name not in ("label_column", "labels")]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {flag.name: arguments.pop(flag.name) for flag in flags}
            reading = {
                "columns": {role: given.get(f"{role}_column") for role in _ROLES},
                "labels": parse_labels(given.get("labels"), "--labels"),
                "encoding": given["encoding"],
                "skip_bad_rows": given["skip_bad_rows"],
            }
            command(**arguments, reading=reading | ({"header": False} if given["no_header"] else {}))

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
        run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
        return run

    return decorate


def parse_labels(text: str | None, flag: str) -> list[str] | dict[str, str] | None:
    """`A,B,C` as a list of names, or `A=B,C=D` as a mapping from each name to its new one."""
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
