"""`nli-dist check` checks answers against their passages."""
