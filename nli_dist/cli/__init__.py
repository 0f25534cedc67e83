"""The `nli-dist` program. The flags and the printing of each command are beside that command, in `commands/`."""
