"""The flags and the terminal output that several commands share. Importing them is quick, so that `--help` is quick."""
