"""Saved models: their format, and scoring with them in one process."""
