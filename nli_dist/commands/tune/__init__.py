"""`nli-dist tune` searches for the best settings."""
