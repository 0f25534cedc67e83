"""Cached tables of pairs, their tokens and their order, and the stages that prepare them. Nothing here imports torch."""
