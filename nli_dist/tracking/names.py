"""Users' labels and set names as keys that MLflow accepts."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

_LONGEST = 250


def with_mlflow_keys(values: Mapping[str, T]) -> dict[str, T]:
    """The same values, each under a key of its own.

    A character that MLflow refuses becomes `_`. A key that is then another's, or that MLflow would take for a path
    to somewhere else (`w/`, `a//b`), ends in a digest of the name.
    """
    plain = {name: re.sub(r"[^\w./ -]|\.\.", "_", name)[:_LONGEST] for name in values}
    uses = Counter(plain.values())
    return {
        key if (uses[key] == 1 or key == name) and _is_one_path(key) else _with_digest(key, name): values[name]
        for name, key in plain.items()
    }


def _is_one_path(key: str) -> bool:
    return posixpath.normpath(key) == key and key != "." and not key.startswith("/")


def _with_digest(key: str, name: str) -> str:
    path = "/".join(part for part in key.split("/") if part not in ("", "."))
    return f"{path[: _LONGEST - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
