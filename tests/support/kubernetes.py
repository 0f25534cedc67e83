"""A real Kubernetes API server."""
