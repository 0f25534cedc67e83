"""Finding the paths in a recipe, including those in a teacher's settings, a search's space and a study's variants."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from nli_dist.errors import InputError
from nli_dist.io.readers.sources import is_hub
from nli_dist.models.experts import FEATURES
from nli_dist.models.revisions import is_hub_model
from nli_dist.tracking.registry import is_mlflow_uri


class Kind(Enum):
    """What a path in a recipe leads to."""

    OUTPUT = auto()
    SET = auto()
    SUITE = auto()
    ENCODER = auto()
    CLASSIFIER = auto()
    SAVED_MODEL = auto()


_TEACHER = r"method\.teacher|train\.teacher|data\.augment\.teacher"
_KINDS = {
    r"output_dir|data\.cache_dir": Kind.OUTPUT,
    r"data\.(train(\.\d+)?|validation)(\.path)?|data\.test\..+": Kind.SET,
    r"data\.validation_suite(\.path)?|data\.suites\..+": Kind.SUITE,
    r"encoder": Kind.ENCODER,
    rf"train\.init_from|{_TEACHER}": Kind.CLASSIFIER,
    r"debias\.expert|method\.vectors_from": Kind.SAVED_MODEL,
}
"""The settings that may hold a path, as patterns of dotted keys. `submit` checks and uploads those that are listed here."""


def map_paths(node: Any, change: Callable[[str, Kind, str], str], key: str = "") -> Any:
    """Return a copy of a recipe in which each path or bucket URI is replaced by `change(key, kind, path)`."""
    kind = next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, key)), None)
    if isinstance(node, dict) and kind in (Kind.SET, Kind.SUITE) and "path" in node:
        return node | {"path": map_paths(node["path"], change, key)}  # The set's other settings are not paths.
    if isinstance(node, dict):
        return {name: map_paths(value, change, _child_key(key, str(name))) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [map_paths(value, change, key) for value in node]
    return change(key, kind, node) if kind and isinstance(node, str) and _is_path(key, kind, node) else node


def _child_key(key: str, name: str) -> str:
    """Return the dotted key of the setting that the entry `name` under `key` sets, even inside a search or a study."""
    if key == "tune.space":
        return _child_key("", name)
    if key == "study.variants":
        return ""
    if name in ("choice", "grid") and key not in ("data.test", "data.suites"):
        return key
    child = f"{key}.{name}" if key else name
    return re.sub(rf"^(({_TEACHER})\.)+", "", child)  # A teacher has the same settings as a run.


def _is_path(key: str, kind: Kind, value: str) -> bool:
    if kind in (Kind.ENCODER, Kind.CLASSIFIER):
        return not (is_hub_model(value) or is_mlflow_uri(value))
    if kind is Kind.SET:
        if value.startswith(("hf:/", "hf:.")):
            raise InputError(f"{key}={value} names a local folder as a Hub dataset. Name its files instead.")
        return not (is_hub(value) or (key == "data.validation" and value.isdecimal()))
    return not (key == "debias.expert" and value in FEATURES)
