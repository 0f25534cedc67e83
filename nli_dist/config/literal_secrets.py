"""Finding secrets that are written out in a part of a Kubernetes manifest, which anyone who can list jobs may read."""

import os
import re
from collections.abc import Iterator
from typing import Any

from nli_dist.addresses import redact

_SECRET_WORD = r"(password|passwd|secret|token|credentials?|connection.?string|(?<![a-z])(pass|auth|(api|access)?key))"
_NAMES_A_PLACE = re.compile(r".*[_-](file|path|dir|name|ur[il])|google_application_credentials", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"|[01]|true|false|\$[({]?\w+[)}]?", re.IGNORECASE)
"""A switch, or a reference to another variable."""
_KNOWN_FORMS = re.compile(
    r"\bhf_[A-Za-z0-9]{30}|\bA[KS]IA[A-Z0-9]{16}\b|PRIVATE KEY-----|\beyJ[\w-]{8,}\.eyJ|\bBearer [\w.-]{8}"
)
_ASSIGNMENT = re.compile(r"""([\w-]+)=["']?([^\s"';]+)""")
_SHORTEST_OWN_SECRET = 8


def without_secrets(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values, or raise a `ValueError` that says where they seem to hold a secret, without quoting it."""
    # The shell may have expanded one of this machine's secrets into a field with a harmless name.
    own = [text for name, text in os.environ.items() if _is_secret(name, text) and len(text) >= _SHORTEST_OWN_SECRET]
    if place := next(_secret_places(values, "", own), None):
        raise ValueError(
            f"{place} seems to hold a secret, which would be stored in the job's manifest. Put it in a Secret, and name "
            "that in k8s.secrets or with valueFrom.secretKeyRef."
        )
    return values


def _secret_places(node: Any, place: str, own: list[str]) -> Iterator[str]:
    if isinstance(node, dict):
        if "name" in node and _is_secret(str(node["name"]), node.get("value")):
            yield f"the value of {node['name']}"
        for key, value in node.items():
            # Elsewhere, fields such as `key` and `secret` only refer to things.
            is_metadata = place.endswith(("annotations", "labels", "volumeAttributes", "options"))
            if is_metadata and re.search(f"{_SECRET_WORD}$", str(key), re.IGNORECASE) and _is_secret(str(key), value):
                yield f"{place}.{key}"
            yield from _secret_places(value, f"{place}.{key}".lstrip("."), own)
    elif isinstance(node, list):
        for number, item in enumerate(node):
            yield from _secret_places(item, f"{place}.{number}", own)
    elif isinstance(node, str):
        assigns_one = any(_is_secret(*pair) for pair in _ASSIGNMENT.findall(node))
        if assigns_one or redact(node) != node or _KNOWN_FORMS.search(node) or any(text in node for text in own):
            yield place


def _is_secret(name: str, value: object) -> bool:
    sounds_secret = re.search(f"{_SECRET_WORD}(?![a-z])", name, re.IGNORECASE) and not _NAMES_A_PLACE.fullmatch(name)
    return bool(sounds_secret) and value is not None and not _HARMLESS_VALUE.fullmatch(str(value))
