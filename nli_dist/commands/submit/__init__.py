"""`nli-dist submit` sends a command to Ray or KubeRay, and `nli-dist jobs` follows it there."""
