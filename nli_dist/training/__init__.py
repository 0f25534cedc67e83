"""What a training worker runs: the training loop, the DeepSpeed engine, checkpoints and the final scoring."""
