"""Applying a patch to a pod template, by the rules of Kubernetes' strategic merge that matter for a pod."""

from typing import Any

from nli_dist.errors import InputError

_MERGE_KEYS = {
    **dict.fromkeys(["containers", "initContainers", "env", "volumes", "imagePullSecrets"], "name"),
    **dict.fromkeys(["resourceClaims", "schedulingGates"], "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
"""The field that identifies an item, for each list that is merged item by item."""
_APPENDED = ("envFrom", "tolerations")
"""Kubernetes would replace these lists, which would silently undo `k8s.secrets` and `k8s.tolerations`."""


def merged(original: Any, patch: Any, field: str = "") -> Any:
    """Return `original` with the patch applied. A null removes a field, and `$patch: delete` removes a list's item."""
    if field in (*_MERGE_KEYS, *_APPENDED) and not isinstance(patch, list | None):
        raise InputError(f"In a pod's patch, `{field}` must be a list.")
    if isinstance(patch, dict):
        before = original if isinstance(original, dict) else {}
        # The keys of these mappings are the user's own words, and not fields of a pod.
        is_free = field in ("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes")
        changed = patch if is_free else {name: merged(before.get(name), value, name) for name, value in patch.items()}
        return {name: value for name, value in (before | changed).items() if value is not None}
    if isinstance(patch, list) and field in _MERGE_KEYS:
        return _merged_items(original or [], patch, field)
    if isinstance(patch, list) and field in _APPENDED:
        return [*(original or []), *patch]
    return patch


def _merged_items(original: list[Any], patch: list[Any], field: str) -> list[Any]:
    key = _MERGE_KEYS[field]
    items = {item[key]: item for item in original}
    for item in patch:
        if not isinstance(item, dict) or not isinstance(item.get(key), str | int):
            raise InputError(f"In a pod's patch, each item of `{field}` needs a `{key}`.")
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        else:  # A variable is replaced whole, since it cannot have both `value` and `valueFrom`.
            items[item[key]] = merged(None if field == "env" else items.get(item[key]), item)
    return list(items.values())
