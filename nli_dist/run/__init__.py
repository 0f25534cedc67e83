"""A run, from its recipe to its result. The commands `train`, `tune`, `study` and `demo` all carry out runs."""
