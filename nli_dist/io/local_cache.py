"""The cache for files that must be on this machine's disk."""

import os
from pathlib import Path

from nli_dist.io.cache import Cache


def local_cache() -> Cache:
    """Return the persistent cache, or the user's default one if `NLI_DIST_CACHE` names a bucket."""
    cache = Cache.lasting()
    if cache.root.is_local:
        return cache
    return Cache.lasting(str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nli-dist"))
