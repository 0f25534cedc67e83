"""YAML as plain data: nothing in it is expanded or run, and a small text cannot become a huge value."""

import io
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from nli_dist.errors import InputError, first_line

MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 1_000_000


@dataclass
class _Extent:
    """How large a value is once its aliases are written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def from_yaml(text: str | bytes, where: str) -> Any:
    """Read YAML 1.2, in which 3e-5 is a number and `no` is a word. `where` names the text in errors."""
    try:
        _check_extent(text, where)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:  # the last two: an impossible date, or a mapping as a key
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{where} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}") from None


def to_yaml(values: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    yaml.representer.ignore_aliases = lambda value: True
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


def _check_extent(text: str | bytes, where: str) -> None:
    """Measure the document from the parser's events, before any of it is built."""
    whole, anchored = _Extent(0), dict[str, _Extent]()
    nested: list[_Extent] = []
    starts: list[tuple[int, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            own, (values, characters) = nested.pop(), starts.pop()
            own.values, own.characters = whole.values - values, whole.characters - characters
        elif isinstance(event, events.NodeEvent):
            if isinstance(event, events.AliasEvent):
                own = anchored.get(event.anchor, _Extent())
                if any(own is outer for outer in nested):
                    raise InputError(f"{where} has an alias, *{event.anchor}, inside the value that it stands for.")
            else:
                own = _Extent(characters=len(getattr(event, "value", "")))
                anchored[event.anchor] = own
            if isinstance(event, events.CollectionStartEvent):
                nested.append(own)
                starts.append((whole.values, whole.characters))
            whole.values += own.values
            whole.characters += own.characters
        else:
            continue
        if nested and own is not nested[-1]:
            nested[-1].depth = max(nested[-1].depth, own.depth + 1)
        if len(nested) + own.depth > MAX_DEPTH:
            raise InputError(f"{where} is nested more than {MAX_DEPTH} deep, which is the limit.")
        if whole.values > MAX_VALUES or whole.characters > MAX_CHARACTERS:
            raise InputError(
                f"{where} is too large: with its aliases written out, it passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters."
            )
