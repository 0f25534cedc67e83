"""This package records runs in MLflow, and reads and writes MLflow's model registry."""
