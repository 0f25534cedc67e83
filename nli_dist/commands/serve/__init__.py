"""`nli-dist serve` answers requests over HTTP."""
