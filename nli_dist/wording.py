"""Messages that name an option as their reader knows it: as a Python argument, or on the command line as a flag.

Nothing is ever searched for or replaced in a finished message, so a user's text and a shell command stay as they are.

Example:
    >>> print(f"{argument('--window')} does not apply with {argument('--long', 'cut')}.")
    `window` does not apply with `long="cut"`.
"""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

_ARGUMENTS = {
    "--min": "minimums",
    "--slice": "slices",
    "--suite": "suites",
    "--labels": "reading.labels",
    "--encoding": "reading.encoding",
    "--no-header": "reading.header",
    "--skip-bad-rows": "reading.skip_bad_rows",
    **{f"--{role}-column": f"reading.columns.{role}" for role in ("premise", "hypothesis", "label", "id", "group")},
}
"""The flags whose argument has another name than they have. A dot leads to a key of a mapping."""

_names_flags = False  # This is not a context variable, since the threads of a search and a study would not inherit one.


@contextmanager
def naming_flags() -> Iterator[None]:
    """Word this process's messages for the command line, within the block."""
    global _names_flags
    before, _names_flags = _names_flags, True
    try:
        yield
    finally:
        _names_flags = before


class Message(str):
    """A text that is worded for this process. It keeps both wordings, so a process that unpickles it gets its own."""

    python: str
    command_line: str

    def __new__(cls, python: str, command_line: str) -> Self:
        message = super().__new__(cls, command_line if _names_flags else python)
        message.python, message.command_line = python, command_line
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, wordings(self)


def wordings(value: Any) -> tuple[Any, Any]:
    """Return a value as Python's messages show it, and as the command line's do. They differ only for a `Message`."""
    return (value.python, value.command_line) if isinstance(value, Message) else (value, value)


def worded(template: str, *values: object, **named: object) -> Message:
    """Do what `template.format` does, but keep both wordings of any value that is a `Message`.

    An f-string keeps only this process's wording. So use this for text that is cached, or that a Ray worker may make.
    """

    def text(side: int) -> str:
        by_name = {name: wordings(value)[side] for name, value in named.items()}
        return template.format(*(wordings(value)[side] for value in values), **by_name)

    return Message(text(0), text(1))


def argument_path(flag: str) -> list[str]:
    """Return the name of a flag's Python argument, followed by any keys inside that argument."""
    return _ARGUMENTS.get(flag, flag.removeprefix("--").replace("-", "_")).split(".")


def argument(flag: str, value: str | bool | Sequence[str] | Mapping[str, str] | None = None) -> Message:
    """Return the name of an option, or with `value` a use of it that can be pasted. A switch takes its Python value."""
    name, *keys = argument_path(flag)
    python = (
        "..." if value is None else repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
    )
    for key in reversed(keys):
        python = f'{{"{key}": {python}}}'
    python = f"`{name}={python}`" if keys or value is not None else f"`{name}`"
    if value is None or isinstance(value, bool):
        return Message(python, flag)
    items = [value] if isinstance(value, str) else map("=".join, value.items()) if isinstance(value, Mapping) else value
    return Message(python, f"{flag} {shlex.quote(','.join(items))}")
