"""Save, load and export models, and run them in one process."""
