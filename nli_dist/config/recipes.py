"""Recipes and `key=value` overrides, read as plain data: nothing in a value is expanded or run."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from nli_dist.config.base import Settings
from nli_dist.config.plain_yaml import MAX_DEPTH, from_yaml
from nli_dist.errors import InputError
from nli_dist.io.storage import Location

Recipe = str | os.PathLike[str] | Mapping[str, Any] | None
Overrides = Iterable[str] | Mapping[str, Any]

MAX_RECIPE_BYTES = 1_000_000
_SET = re.compile(r"data\.(train(\.\d+)?|validation|test\..+)")


def read_recipe(recipe: Recipe, overrides: Overrides, schema: type[Settings]) -> dict[str, Any]:
    """The recipe's values with the overrides applied, not yet checked."""
    values = _copy(recipe or {}) if recipe is None or isinstance(recipe, Mapping) else _read_file(Location.of(recipe))
    if not isinstance(overrides, Mapping):
        types = schema.fields()
        for override in overrides:
            values = override_keys(values, dict([_parse_override(override, types)]))
        return values
    return override_keys(values, overrides)


def override_keys(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values` in which each dotted key's whole value is replaced. `data.train.0` is a list's first item."""
    result = _copy(values)
    for key, value in overrides.items():
        section: Any = result
        *parents, leaf = _path(key)
        for depth, name in enumerate(parents, 1):
            inner, where = (
                section[place] if (place := _place(section, name, key)) is not None else None,
                parents[:depth],
            )
            if isinstance(inner, str | type) and (shorthand := _shorthand(where)):
                inner = {shorthand: inner}
            elif not isinstance(inner, dict | list | None):
                raise InputError(f"Cannot set '{key}': {'.'.join(where)} is a value, not a section.")
            section[name if place is None else place] = section = {} if inner is None else inner
        section[leaf if (place := _place(section, leaf, key)) is None else place] = _copy(value)
    return result


def _place(section: dict[str, Any] | list[Any], name: str, key: str) -> Any:
    """Where `name` is in a section, or None if it is not there yet."""
    if isinstance(section, dict):
        return name if name in section else None
    if not name.isdecimal() or int(name) >= len(section):
        raise InputError(f"Cannot set '{key}': '{name}' is not a position in a list of {len(section)}, counted from 0.")
    return int(name)


def _shorthand(path: list[str]) -> str | None:
    """The key that a bare text stands for, in a section that may be written as one."""
    if path == ["method"]:
        return "name"
    return "path" if _SET.fullmatch(".".join(path)) else None


def _copy(value: Any) -> Any:
    """A copy of the mappings and lists, with paths as text. Anything else, such as a DataFrame, is shared."""
    if type(value) in (list, tuple):
        return [_copy(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_within(key: str, section: str) -> bool:
    """Whether a dotted key is `section`, or lies under it."""
    return f"{key}.".startswith(f"{section}.")


# Sections whose own keys may hold dots.
_MAPS = (
    "data.test.",
    "tune.space.",
    *(f"k8s.{pods}node_selector." for pods in ("", "head.", "cpu_workers.", "gpu_workers.")),
)


def _path(key: str) -> list[str]:
    for section in _MAPS:
        if key.startswith(section):
            return [*section.split(".")[:-1], key.removeprefix(section)]
    if key.count(".") >= MAX_DEPTH:
        raise InputError(f"The key '{key[:40]}...' is nested more than {MAX_DEPTH} deep, which is the limit.")
    return key.split(".")


def _read_file(file: Location) -> dict[str, Any]:
    info = file.info()
    if not info.is_file:
        raise InputError(f"The recipe {file} is not a file. A setting is written key=value, with no spaces.")
    if info.size > MAX_RECIPE_BYTES:
        raise InputError(f"{file} is over 1 MB, so it is not a recipe. Data goes in data.train=FILE.")
    values = from_yaml(file.read(), str(file))
    if not isinstance(values, dict | None):
        raise InputError(f"{file} is not a recipe: it should hold 'key: value' lines.")
    return values or {}


def _parse_override(override: str, types: Mapping[str, Any]) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"'{override}' is not a setting. Write key=value, such as train.epochs=2.")
    if _SET.fullmatch(key):  # a path stays as it was typed, even a glob such as [ab]*.csv
        is_yaml = (
            text == "null" or (text[:1] + text.rstrip()[-1:] in ("[]", "{}")) or (text[:1] == "{" and ": " in text)
        )
        is_rows = key == "data.validation" and _is_plain(text) and text[:1] != "["
        return key, from_yaml(text, f"The value of {key}") if is_rows or (
            is_yaml and not os.path.lexists(text)
        ) else text
    kinds = _kinds(types.get(re.sub(r"\.\d+\.", ".", key)))
    is_text = kinds - {type(None)} == {str} or "node_selector." in key
    if (is_text and text != "null") or (str in kinds and dict not in kinds and not _is_plain(text)):
        return key, text
    return key, from_yaml(text, f"The value of {key}")


def _is_plain(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdigit() or text == "null" or text.startswith("[")


def _kinds(annotation: Any) -> set[Any]:
    """The basic types that an annotation allows."""
    origin = getattr(annotation, "__origin__", None)
    if hasattr(annotation, "__metadata__"):
        return _kinds(origin)
    if origin in (dict, tuple, list):
        return {origin}
    return set().union(*map(_kinds, get_args(annotation))) if get_args(annotation) else {annotation}
