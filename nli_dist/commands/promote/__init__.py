"""`nli-dist promote` and `nli-dist rollback` choose which version of a registered model has the alias `champion`."""
