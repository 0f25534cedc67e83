"""`nli-dist cache`."""

from typing import Any

from nli_dist.io.cache import Cache, Entry
from nli_dist.io.private_folders import TEMPORARY


def describe_cache(folder: str | None) -> dict[str, Any]:
    cache = Cache.at(folder)
    return _summary(cache, cache.entries())


def clear_cache(folder: str | None) -> dict[str, Any]:
    """Returns what the cache held."""
    cache = Cache.at(folder)
    entries = cache.entries()
    for entry in entries:
        entry.delete()
    if not cache.root.is_local:  # on a disk, a killed command's temporary cache is removed by the next command
        for child in cache.root.children():
            if child.name.startswith(TEMPORARY):
                child.delete()
    return _summary(cache, entries)


def _summary(cache: Cache, entries: list[Entry]) -> dict[str, Any]:
    sources = {entry.folder.name: entry.manifest.get("source") for entry in entries if entry.manifest}
    described = [
        {
            "data": sources.get(entry.manifest.get("rows", entry.folder.name)) if entry.manifest else "unfinished",
            "kind": entry.kind,
            "id": entry.folder.name,
            "bytes": entry.size,
        }
        for entry in entries
    ]
    described.sort(key=lambda entry: str(entry["data"]))
    return {"folder": str(cache.root), "bytes": sum(entry.size for entry in entries), "entries": described}
