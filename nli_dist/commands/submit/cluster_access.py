"""Checks that a cluster can reach the paths and addresses in a job. It usually cannot reach those of the user's machine."""

import ipaddress
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from nli_dist.addresses import shown
from nli_dist.config.max_nodes import MAX_NODES
from nli_dist.errors import InputError, refuse_secret
from nli_dist.io.storage import S3, Location, fallback_region

_HUB_DATA = ("snli:", "mnli:", "hf:")
_ALWAYS_PATHS = ("output_dir", "data.cache_dir", "method.vectors_from")
_TEACHERS = ("method.teacher", "data.augment.teacher")
_MODELS = ("encoder", "train.init_from", *_TEACHERS)
_SET = re.compile(r"data\.(train(\.\d+)?|validation)(\.path)?")


@dataclass(frozen=True)
class ClusterAccess:
    same_machine: bool
    shared: Sequence[str] = ()
    """These are the folders that every node mounts."""

    def recipe(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the recipe with its local paths made absolute. Raise an error for a path that the cluster cannot see."""
        moved = _map_paths(values, "", self._path)
        output = moved["output_dir"]
        if not self.same_machine and not output.startswith(S3) and not moved["data"].get("cache_dir"):
            mount = next(folder for folder in self.shared if PurePosixPath(output).is_relative_to(folder))
            moved["data"]["cache_dir"] = f"{mount}/nli-dist-cache"  # The default cache is in one node's home folder.
        return moved

    def environment(self, mlflow_uri: str | None) -> dict[str, str]:
        """Return the job's environment variables. They hold addresses but no credentials, which the cluster must have
        itself."""
        uri = mlflow_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            raise InputError("Set MLFLOW_TRACKING_URI to the team's MLflow server, so that the result lands there.")
        _check_shell_safe("MLflow's address", uri)
        if not (self.same_machine or mlflow_uri) and _is_local(uri):
            raise InputError(
                f"MLFLOW_TRACKING_URI={uri} is on this machine, where the cluster cannot reach it. "
                "Give the address that the cluster uses, with --mlflow or k8s.mlflow_uri."
            )
        if re.match(r"sqlite:///[^/]", uri):
            uri = f"sqlite:///{Location.of(uri.removeprefix('sqlite:///'))}"
        variables = {"MLFLOW_TRACKING_URI": uri}
        inherited = {name: os.environ.get(name, "") for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", MAX_NODES)}
        for name, value in (inherited | fallback_region()).items():
            if value and (self.same_machine or "://" not in value or not _is_local(shown(value))):
                _check_shell_safe(name, value)
                variables[name] = value
        return variables

    def _path(self, key: str, value: str) -> str:
        if value.startswith(S3):
            return Location.of(value).uri
        path = Location.of(value).path
        if self.same_machine or any(PurePosixPath(path).is_relative_to(folder) for folder in self.shared):
            return path
        choices = "a Hub model, an s3:// URI" if key in _MODELS else "an s3:// URI"
        raise InputError(
            f"{key}={value} is a path that only this machine can see. Use {choices}, or a folder that every node "
            "mounts (k8s.volumes, or --shared DIR)."
        )


def _map_paths(node: Any, key: str, change: Callable[[str, str], str]) -> Any:
    """Apply `change` to every path in a recipe, including the paths in a search's space and in a study's variants."""
    if isinstance(node, dict) and "path" in node and (_SET.fullmatch(key) or key.startswith("data.test.")):
        return node | {"path": _map_paths(node["path"], key, change)}  # The set's other settings are not paths.
    if isinstance(node, dict):
        return {name: _map_paths(value, _child_key(key, str(name)), change) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_map_paths(value, key, change) for value in node]
    return change(key, node) if isinstance(node, str) and _is_path(key, node) else node


def _child_key(key: str, name: str) -> str:
    """Return the dotted key of the setting that the entry `name` under `key` sets, even inside a search or a study."""
    if key == "tune.space":
        return _child_key("", name)
    if key == "study.variants":
        return ""
    if name in ("choice", "grid") and key != "data.test":
        return key
    child = f"{key}.{name}" if key else name
    return re.sub(
        rf"^(({'|'.join(map(re.escape, _TEACHERS))})\.)+", "", child
    )  # A teacher has the same settings as a run.


def _is_path(key: str, value: str) -> bool:
    if key in _MODELS:
        on_the_hub = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", value) and not Path(value.split("/")[0]).exists()
        return not (on_the_hub or value.startswith(("models:/", "runs:/")))
    if key == "debias.expert":
        return not re.fullmatch(r"\w+", value)
    if _SET.fullmatch(key) or key.startswith("data.test."):
        if value.startswith(("hf:/", "hf:.")):
            raise InputError(f"{key}={value} names a local folder as a Hub dataset. Name its files instead.")
        return not value.startswith(_HUB_DATA)
    return key in _ALWAYS_PATHS


def _check_shell_safe(what: str, value: str) -> None:
    refuse_secret(what, value, "this one would be stored with the job, so give the cluster its own from a Secret")
    if re.search(r"""[\s$`"'\\]""", value):
        raise InputError(
            f"{what} holds a space, quote, backslash or $, which the cluster would alter. Percent-encode it."
        )


def _is_local(uri: str) -> bool:
    host = urlsplit(uri).hostname
    with suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return address.is_loopback or address.is_unspecified
    return host in (None, "localhost") and not uri.startswith("databricks")
