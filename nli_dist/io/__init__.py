"""Storage, the cache, and a reader for each file format."""
