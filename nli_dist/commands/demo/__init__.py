"""`nli-dist demo`."""
