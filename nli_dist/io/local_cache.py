"""The cache for files that must be on this machine's disk."""

from nli_dist.io.cache import Cache, default_folder


def local_cache() -> Cache:
    """Return the persistent cache, or the user's default one if `NLI_DIST_CACHE` names a bucket."""
    cache = Cache.lasting()
    if cache.root.is_local:
        return cache
    return Cache.lasting(str(default_folder()))
