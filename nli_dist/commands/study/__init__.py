"""`nli-dist study`: variants of a recipe, over several seeds, as one table."""
