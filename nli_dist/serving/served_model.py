"""The file that MLflow stores with each registered version, and runs to load it.

A stored copy cannot be changed, and may run in a process that has imported a later nli-dist. So every later release must
keep the one name that it imports.
"""

from mlflow.models import set_model

from nli_dist.serving.model import ServedModel

set_model(ServedModel())
