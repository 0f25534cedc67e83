"""What runs in a server for a registered model."""
