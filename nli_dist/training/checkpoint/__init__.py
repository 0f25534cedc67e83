"""Checkpoints: what a run saves while it trains, so that it can be resumed."""
