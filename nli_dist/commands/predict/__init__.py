"""`nli-dist predict` labels pairs with a model."""
