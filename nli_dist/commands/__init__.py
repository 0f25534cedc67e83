"""A module or a folder for each command. None imports another."""
