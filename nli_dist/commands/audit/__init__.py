"""`nli-dist audit` finds the shortcuts that reveal the labels of a corpus."""
