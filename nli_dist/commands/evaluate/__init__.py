"""`nli-dist evaluate` scores one model on labelled sets, and reports the shortcuts that it uses."""
