"""Turning users' labels and set names into keys that MLflow accepts."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

_MAX_KEY_LENGTH = 250


def with_mlflow_keys(values: Mapping[str, T]) -> dict[str, T]:
    """Return the same values under distinct keys that MLflow accepts.

    Each character that MLflow refuses becomes `_`. A hash of the name is added if two keys would then be equal, or if
    MLflow would read the key as a different path (`w/`, `a//b`).
    """
    cleaned = {name: re.sub(r"[^\w./ -]|\.\.", "_", name)[:_MAX_KEY_LENGTH] for name in values}
    uses = Counter(cleaned.values())
    return {
        key if (uses[key] == 1 or key == name) and _is_normal_path(key) else _with_digest(key, name): values[name]
        for name, key in cleaned.items()
    }


def _is_normal_path(key: str) -> bool:
    return posixpath.normpath(key) == key and key != "." and not key.startswith("/")


def _with_digest(key: str, name: str) -> str:
    path = "/".join(part for part in key.split("/") if part not in ("", "."))
    return f"{path[: _MAX_KEY_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
