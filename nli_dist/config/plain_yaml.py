"""Reading and writing YAML as plain data. Nothing in it is run, and aliases cannot make a small text huge."""

import io
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from nli_dist.errors import InputError, first_line

MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 1_000_000


@dataclass
class _Size:
    """The size of a YAML value, with every alias replaced by the value that it stands for."""

    values: int = 1
    characters: int = 0
    depth: int = 0


def from_yaml(text: str | bytes, where: str) -> Any:
    """Parse YAML 1.2, in which `3e-5` is a number and `no` is text. `where` names the source in error messages."""
    try:
        _check_size(text, where)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError) as error:
        # An impossible date raises ValueError, and a mapping that is used as a key raises TypeError.
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{where} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}") from None


def to_yaml(values: Any) -> str:
    """Return the values as block-style YAML, with keys in their order, no aliases and no wrapped lines."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    yaml.representer.ignore_aliases = lambda value: True
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


def _check_size(text: str | bytes, where: str) -> None:
    """Refuse a document that is too large or too deep. It is measured from the parser's events, before it is built."""
    total, anchored = _Size(0), dict[str, _Size]()
    parents: list[_Size] = []  # These are the lists and mappings that are open at this point.
    starts: list[tuple[int, int]] = []  # These are the totals of values and characters when each was opened.
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            size, (values, characters) = parents.pop(), starts.pop()
            size.values, size.characters = total.values - values, total.characters - characters
        elif isinstance(event, events.NodeEvent):
            if isinstance(event, events.AliasEvent):
                size = anchored.get(event.anchor, _Size())
                if any(size is outer for outer in parents):
                    raise InputError(f"{where} has an alias, *{event.anchor}, inside the value that it stands for.")
            else:
                size = _Size(characters=len(getattr(event, "value", "")))
                anchored[event.anchor] = size
            if isinstance(event, events.CollectionStartEvent):
                parents.append(size)
                starts.append((total.values, total.characters))
            total.values += size.values
            total.characters += size.characters
        else:
            continue
        if parents and size is not parents[-1]:
            parents[-1].depth = max(parents[-1].depth, size.depth + 1)
        if len(parents) + size.depth > MAX_DEPTH:
            raise InputError(f"{where} is nested more than {MAX_DEPTH} deep, which is the limit.")
        if total.values > MAX_VALUES or total.characters > MAX_CHARACTERS:
            raise InputError(
                f"{where} is too large: with its aliases written out, it passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters."
            )
