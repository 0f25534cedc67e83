"""Encoders, heads and shortcut experts."""
