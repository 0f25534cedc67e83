"""Words, sentences, windows and artifacts: everything that looks inside a text."""
