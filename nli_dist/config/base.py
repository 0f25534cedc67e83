"""The base class of all settings. It refuses unknown keys, and turns pydantic's errors into short messages."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from nli_dist.addresses import is_address, storage_scheme
from nli_dist.errors import CREDENTIALS, InputError, refuse_secret, suggestion

_NAMES_IN_DATA = re.compile(r"labels$|columns$|slices$")
"""These settings hold names from the user's data. Such a name may look like an address, but it is never opened."""


class Settings(BaseModel):
    """An immutable group of settings. Build one from user input with `parse`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Any, prefix: str = "") -> Self:
        """Check `values`, or raise an `InputError` that names the key. `prefix` is their section, such as "method."."""
        refuse_secrets(values, prefix)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(cls._explain(error, values, prefix)) from None

    @classmethod
    def key_types(cls, prefix: str = "") -> dict[str, Any]:
        """Return the type of every dotted key, including the keys of the sections themselves."""
        types: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            key = prefix + (field.alias or name)
            types[key] = field.annotation
            for section in _sections(field.annotation):
                types |= section.key_types(f"{key}.")
        return types

    @classmethod
    def _explain(cls, error: ValidationError, values: Any, prefix: str) -> str:
        """Describe one of pydantic's errors in a sentence. An unknown key comes first, since it may cause the
        others."""
        problems = error.errors()
        first = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        key = prefix + _key(first["loc"], values, missing=first["type"] == "missing")
        if first["type"] == "extra_forbidden":
            return f"Unknown key '{key}'. {_suggest_key(key, cls.key_types(prefix))}"
        if first["type"] == "missing":
            return f"{key} is required."
        if first["type"] == "value_error":
            reason = str(first["ctx"]["error"])
            return f"{key}: {reason}" if key.strip(".") else reason
        same_key = [p for p in problems if prefix + _key(p["loc"], values) == key]
        reasons = dict.fromkeys(p["msg"].removeprefix("Input should be ") for p in same_key)
        return f"{key}={first['input']!r} is not valid: expected {', or '.join(reasons)}."


def refuse_secrets(values: Any, prefix: str = "") -> None:
    """Refuse any setting that is an address with a secret in it, because settings are stored and sent to MLflow."""
    if isinstance(values, str) and is_address(values):
        advice = CREDENTIALS.get(storage_scheme(values) or "", "give them in environment variables")
        refuse_secret(prefix.rstrip("."), values, advice)
    elif isinstance(values, Mapping | list | tuple):
        for key, value in values.items() if isinstance(values, Mapping) else enumerate(values):
            if not _NAMES_IN_DATA.search(str(key)):
                refuse_secrets(value, f"{prefix}{key}.")


def _suggest_key(key: str, known: Collection[str]) -> str:
    """Suggest the key with the same name in another section, or else the most similar key in the same section."""
    section, _, name = key.rpartition(".")
    # `known` has no keys for list items or test sets. An item has the keys of its list, and a test set has the same
    # keys as the validation set.
    template = re.sub(r"^data\.(test|suites)\.[^.]+", "data.validation", re.sub(r"\.\d+\b", "", section))
    elsewhere = [other for other in known if other.endswith(f".{name}")]
    if elsewhere and template == section:
        return f"Did you mean '{elsewhere[0]}'?"
    siblings = [section + other.removeprefix(template) for other in known if other.rpartition(".")[0] == template]
    return suggestion(key, siblings or known)


def _sections(annotation: Any) -> list[type[Settings]]:
    """Return the `Settings` classes that a field of this type may hold, other than inside a list or a mapping."""
    if isinstance(annotation, type):
        return [annotation] if issubclass(annotation, Settings) else []
    inner = () if get_origin(annotation) in (dict, tuple, list) else get_args(annotation)
    return [section for each in inner for section in _sections(each)]


def _key(location: tuple[int | str, ...], values: Any, *, missing: bool = False) -> str:
    """Return the dotted key that the user wrote, without the names of union members that pydantic adds to it."""
    if missing:
        return ".".join(str(part) for part in location if not str(part).startswith("<"))
    parts = []
    for part in location:
        if (isinstance(values, dict) and part in values) or (
            isinstance(values, list | tuple) and isinstance(part, int)
        ):
            parts.append(str(part))
            values = values[part]  # type: ignore[index]
    return ".".join(parts)
