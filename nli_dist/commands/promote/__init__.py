"""`nli-dist promote` and `nli-dist rollback`: moving the alias `champion`."""
