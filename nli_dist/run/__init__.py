"""One run, from its recipe to its result. `train`, `tune`, `study` and `demo` are all made of these."""
