"""What every group of settings shares: unknown keys are refused, and errors name the key."""

import re
from collections.abc import Mapping
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from nli_dist.addresses import is_address
from nli_dist.errors import S3_CREDENTIALS, InputError, refuse_secret, suggestion

_NAMES_IN_DATA = re.compile(r"labels$|columns$|slices$")
"""Settings whose values are names in the user's data. Such a name may look like an address, but is never opened."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Any, prefix: str = "") -> Self:
        """Check `values`. `prefix` is where they stand in a recipe, such as "method."."""
        refuse_secrets(values, prefix)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(cls._explain(error, values, prefix)) from None

    @classmethod
    def fields(cls, prefix: str = "") -> dict[str, Any]:
        """Every dotted key, sections included, with its type."""
        found: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            key = prefix + (field.alias or name)
            found[key] = field.annotation
            for kind in _sections(field.annotation):
                found |= kind.fields(f"{key}.")
        return found

    @classmethod
    def _explain(cls, error: ValidationError, values: Any, prefix: str) -> str:
        problems = error.errors()
        first = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        key = prefix + _key(first["loc"], values, missing=first["type"] == "missing")
        if first["type"] == "extra_forbidden":
            known = cls.fields(prefix)
            section, _, leaf = key.rpartition(".")
            misplaced = [other for other in known if other.endswith(f".{leaf}")]
            like = re.sub(
                r"^data\.test\.[^.]+", "data.validation", re.sub(r"\.\d+\b", "", section)
            )  # has the same keys
            siblings = [section + other.removeprefix(like) for other in known if other.rpartition(".")[0] == like]
            elsewhere = misplaced and like == section
            hint = f"Did you mean '{misplaced[0]}'?" if elsewhere else suggestion(key, siblings or known)
            return f"Unknown key '{key}'. {hint}"
        if first["type"] == "missing":
            return f"{key} is required."
        if first["type"] == "value_error":
            reason = first["msg"].removeprefix("Value error, ")
            return f"{key}: {reason}" if key.strip(".") else reason
        same_key = [p for p in problems if prefix + _key(p["loc"], values) == key]
        reasons = dict.fromkeys(p["msg"].removeprefix("Input should be ") for p in same_key)
        return f"{key}={first['input']!r} is not valid: expected {', or '.join(reasons)}."


def refuse_secrets(values: Any, prefix: str = "") -> None:
    """Refuse any setting that is an address with a secret, since settings are stored with a run and sent to MLflow."""
    if isinstance(values, str) and is_address(values):
        advice = S3_CREDENTIALS if values.startswith("s3:") else "give them in environment variables"
        refuse_secret(prefix.rstrip("."), values, advice)
    elif isinstance(values, Mapping | list | tuple):
        for key, value in values.items() if isinstance(values, Mapping) else enumerate(values):
            if not _NAMES_IN_DATA.search(str(key)):
                refuse_secrets(value, f"{prefix}{key}.")


def _sections(annotation: Any) -> list[type[Settings]]:
    """The groups of settings that a field may hold directly, and not as the items of a list or a mapping."""
    if isinstance(annotation, type):
        return [annotation] if issubclass(annotation, Settings) else []
    inner = () if get_origin(annotation) in (dict, tuple, list) else get_args(annotation)
    return [kind for each in inner for kind in _sections(each)]


def _key(location: tuple[int | str, ...], values: Any, *, missing: bool = False) -> str:
    """The user's dotted key, without the names of union members that pydantic puts in a location."""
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
