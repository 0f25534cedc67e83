"""Reading pairs, their artifact features and word statistics, tokenising and packing. Nothing here imports torch."""
