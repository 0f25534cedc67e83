"""`nli-dist submit` and `nli-dist jobs`: sending a command to Ray or KubeRay, and following it there."""
