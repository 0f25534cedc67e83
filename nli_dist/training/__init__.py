"""The one training loop, its state and the DeepSpeed engine."""
