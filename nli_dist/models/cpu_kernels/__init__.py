"""Layers and helpers that make training and prediction faster on a CPU."""
