"""Recipes and `key=value` overrides, read as plain data: nothing in a value is expanded or run."""

import copy
import io
import os
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from ruamel.yaml import YAML, YAMLError

from nli_dist.config.base import Settings
from nli_dist.errors import InputError, first_line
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


def to_yaml(values: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    yaml.representer.ignore_aliases = lambda value: True
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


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
    return key.split(".")


def _read_file(file: Location) -> dict[str, Any]:
    info = file.info()
    if not info.is_file:
        raise InputError(f"The recipe {file} is not a file. A setting is written key=value, with no spaces.")
    if info.size > MAX_RECIPE_BYTES:
        raise InputError(f"{file} is over 1 MB, so it is not a recipe. Data goes in data.train=FILE.")
    values = _load(file.read(), str(file))
    if not isinstance(values, dict | None):
        raise InputError(f"{file} is not a recipe: it should hold 'key: value' lines.")
    return values or {}


def _load(text: str | bytes, where: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)  # YAML 1.2: 3e-5 is a number, and `no` is a word
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{where} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}") from None


def _parse_override(override: str, types: Mapping[str, Any]) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"'{override}' is not a setting. Write key=value, such as train.epochs=2.")
    kinds = _kinds(types.get(key))
    is_text = kinds - {type(None)} == {str} or key.startswith("data.test.") or "node_selector." in key
    if (is_text and text != "null") or (str in kinds and dict not in kinds and not _is_plain(text)):
        return key, text
    return key, _load(text, f"The value of {key}")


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
