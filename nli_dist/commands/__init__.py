"""Each command has a folder or a module here, and no command imports another.

In a folder, `command.py` has the Python function, and `cli.py` has the flags and the printing. `nli-dist --help` imports
every `cli.py`, so these must import nothing slow until their command runs.
"""
