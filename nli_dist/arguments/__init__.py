"""This package turns the arguments that several commands take (MODEL, DATA, `--keep` and `--out`) into objects."""
