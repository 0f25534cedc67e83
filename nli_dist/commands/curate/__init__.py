"""`nli-dist curate` marks the faulty rows of a corpus, and writes a copy without them."""
