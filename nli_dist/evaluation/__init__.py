"""Metrics, slices, intervals and the strength search, as functions of arrays."""
