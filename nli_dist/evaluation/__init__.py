"""Compute a model's scores with their intervals and significance tests, and audit a corpus for shortcuts."""
