"""Sending a command to a Ray cluster or to KubeRay, and following it there."""
