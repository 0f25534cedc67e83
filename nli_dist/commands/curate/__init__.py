"""`nli-dist curate`: which rows of a corpus are at fault, and the corpus without them."""
