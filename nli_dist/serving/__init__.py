"""Answering requests over HTTP.

`deployment.py` is the server of `nli-dist serve`, on Ray Serve. `model.py`, `served_model.py` and the modules whose names
start with `mlflow` run inside MLflow's scoring server instead, and import no Ray.
"""
