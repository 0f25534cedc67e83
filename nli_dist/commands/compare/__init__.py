"""`nli-dist compare` scores several models on the same rows, and tests their differences."""
