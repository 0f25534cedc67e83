"""Reading a recipe, and applying `key=value` overrides to it. Nothing in a value is expanded or run."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from nli_dist.config.base import Settings
from nli_dist.config.plain_yaml import MAX_DEPTH, from_yaml
from nli_dist.errors import InputError
from nli_dist.io.storage import Location

Recipe = str | os.PathLike[str] | Mapping[str, Any] | None
"""The path of a YAML file, the same content as nested dicts, or None for an empty recipe."""
Overrides = Iterable[str] | Mapping[str, Any]
"""Changes to a recipe: texts such as `"train.lr=1e-4"`, or a mapping such as `{"train.lr": 1e-4}`."""

MAX_RECIPE_BYTES = 1_000_000
_DATA_SET_KEY = re.compile(r"data\.(train(\.\d+)?|validation|validation_suite|(test|suites)\..+)")


def read_recipe(recipe: Recipe, overrides: Overrides, schema: type[Settings]) -> dict[str, Any]:
    """Return the recipe's values with the overrides applied, unchecked. `schema` says which keys take text."""
    values = _copy(recipe or {}) if recipe is None or isinstance(recipe, Mapping) else _read_file(Location.of(recipe))
    if isinstance(overrides, Mapping):
        return override_keys(for_encoder(values, overrides), overrides)
    types = schema.key_types()
    parsed = [_parse_override(override, types) for override in overrides]
    values = for_encoder(values, dict(parsed))
    for key, value in parsed:
        values = override_keys(values, {key: value})
    return values


def for_encoder(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe without its `train.init_from` if the overrides set `encoder`, which it would otherwise win over."""
    train = values.get("train")
    if "encoder" not in overrides or "train.init_from" in overrides or not isinstance(train, dict):
        return values
    of_initial_model = ("init_from", "init_labels", "keep_initial", "vocabulary_size") if train.get("init_from") else ()
    return values | {"train": {key: value for key, value in train.items() if key not in of_initial_model}}


def override_keys(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` in which the whole value at each dotted key is replaced.

    A number in a key is a position in a list, so `data.train.0` is the first training set.
    """
    result = _copy(values)
    for key, value in overrides.items():
        section, path = result, _split_key(key)
        for depth, name in enumerate(path[:-1], 1):
            index = _index(section, name, key)
            child = section.get(index) if isinstance(section, dict) else section[index]
            if child is None:
                child = {}
            elif isinstance(child, str | type) and (shorthand := _shorthand(path[:depth])):
                child = {shorthand: child}
            elif not isinstance(child, dict | list):
                raise InputError(f"Cannot set '{key}': {'.'.join(path[:depth])} is a value, not a section.")
            section[index] = child
            section = child
        section[_index(section, path[-1], key)] = _copy(value)
    return result


def _index(section: dict[str, Any] | list[Any], name: str, key: str) -> Any:
    """Return one part of a dotted key as an index into `section`: a name for a mapping, and a position for a list."""
    if isinstance(section, dict):
        return name
    if not name.isdecimal() or int(name) >= len(section):
        raise InputError(f"Cannot set '{key}': '{name}' is not a position in a list of {len(section)}, counted from 0.")
    return int(name)


def _shorthand(path: list[str]) -> str | None:
    """Return the key that a text stands for when it is written in place of this section, as in `method: ldcrn`."""
    if path == ["method"]:
        return "name"
    return "path" if _DATA_SET_KEY.fullmatch(".".join(path)) else None


def _copy(value: Any) -> Any:
    """Copy nested mappings and lists, and turn paths into text. Other objects, such as a DataFrame, are not copied."""
    if type(value) in (list, tuple):
        return [_copy(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_within(key: str, section: str) -> bool:
    """Return whether a dotted key is `section` itself, or a key inside it."""
    return f"{key}.".startswith(f"{section}.")


_DOTTED_NAME_SECTIONS = (
    "data.test.",
    "data.suites.",
    "tune.space.",
    *(f"k8s.{pods}node_selector." for pods in ("", "head.", "cpu_workers.", "gpu_workers.")),
)
"""The names in these sections may contain dots, as in `data.test.snli_1.0`, so they are not split further."""


def _split_key(key: str) -> list[str]:
    for section in _DOTTED_NAME_SECTIONS:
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
    """Split `key=value` into the key and the value, which is either parsed as YAML or kept as text."""
    key, equals, text = override.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"'{override}' is not a setting. Write key=value, such as train.epochs=2.")
    is_yaml = _set_is_yaml(key, text) if _DATA_SET_KEY.fullmatch(key) else _value_is_yaml(key, text, types)
    return key, from_yaml(text, f"The value of {key}") if is_yaml else text


def _set_is_yaml(key: str, text: str) -> bool:
    """Return whether the value for a data set is YAML. A path stays as it was typed, even a glob like `[ab]*.csv`."""
    if key == "data.validation" and (_is_number(text) or text == "null"):
        return True
    in_brackets = text[:1] + text.rstrip()[-1:] in ("[]", "{}")
    starts_a_mapping = text.startswith("{") and ": " in text
    return (text == "null" or in_brackets or starts_a_mapping) and not os.path.lexists(text)


def _value_is_yaml(key: str, text: str, types: Mapping[str, Any]) -> bool:
    """Return whether a value is YAML. Where the setting takes text, the value stays as it was typed if it can."""
    if text == "null":
        return True
    allowed = _basic_types(types.get(re.sub(r"\.\d+\.", ".", key))) - {type(None)}
    if allowed == {str} or "node_selector." in key:
        return False
    return str not in allowed or dict in allowed or _is_number(text) or text.startswith("[")


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdigit()


def _basic_types(annotation: Any) -> set[Any]:
    """Return the basic types that an annotation allows, such as `{str, dict}`."""
    origin = getattr(annotation, "__origin__", None)
    if hasattr(annotation, "__metadata__"):
        return _basic_types(origin)
    if origin in (dict, tuple, list):
        return {origin}
    return set().union(*map(_basic_types, get_args(annotation))) if get_args(annotation) else {annotation}
