"""`nli-dist train`."""
