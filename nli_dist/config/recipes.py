"""Recipes and `key=value` overrides, read as plain data: nothing in a value is expanded or run."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from nli_dist.config.base import Settings
from nli_dist.config.plain_yaml import MAX_DEPTH, from_yaml
from nli_dist.errors import InputError
from nli_dist.storage import Location

Recipe = str | os.PathLike[str] | Mapping[str, Any] | None
Overrides = Iterable[str] | Mapping[str, Any]

MAX_RECIPE_BYTES = 1_000_000


def read_recipe(recipe: Recipe, overrides: Overrides, schema: type[Settings]) -> dict[str, Any]:
    """The recipe's values with the overrides applied, not yet checked."""
    values = dict(recipe or {}) if recipe is None or isinstance(recipe, Mapping) else _read_file(Location.of(recipe))
    if not isinstance(overrides, Mapping):
        types = schema.fields()
        for override in overrides:
            values = override_keys(values, dict([_parse_override(override, types)]))
        return values
    return override_keys(values, overrides)


def override_keys(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `values` in which each dotted key's whole value is replaced."""
    result = copy.deepcopy(dict(values))
    for key, value in overrides.items():
        section = result
        *parents, leaf = _path(key)
        for depth, name in enumerate(parents):
            if section.get(name) is None:
                section[name] = {}
            elif parents == ["method"] and isinstance(section[name], str):
                section[name] = {"name": section[name]}
            elif not isinstance(section[name], dict):
                raise InputError(f"Cannot set '{key}': {'.'.join(parents[: depth + 1])} is a value, not a section.")
            section = section[name]
        section[leaf] = os.fspath(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)
    return result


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
    kinds = _kinds(types.get(key))
    is_text = kinds - {type(None)} == {str} or key.startswith("data.test.") or "node_selector." in key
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
