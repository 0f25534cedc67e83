"""`nli-dist study` trains variants of a recipe with several seeds, and summarises them in one table."""
