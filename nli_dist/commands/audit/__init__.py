"""`nli-dist audit`: what gives a corpus's labels away."""
