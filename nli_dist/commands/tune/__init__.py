"""`nli-dist tune`: a search for the best settings."""
