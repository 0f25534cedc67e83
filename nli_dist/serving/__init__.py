"""This package runs inside MLflow's scoring server, and answers the requests for a registered model."""
