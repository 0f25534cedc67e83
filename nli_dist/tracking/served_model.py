"""The registered model's code. MLflow runs this file, beside its own copy of the package, when it loads the model."""

import os
from importlib import import_module
from typing import Any

import mlflow
import pandas as pd

from nli_dist.errors import InputError
from nli_dist.inference.precision import at_precision
from nli_dist.inference.saved import load_saved
from nli_dist.storage import Location

# A parameter in a signature must have a default of its own type. These stand for "as the model was saved".
DEFAULT_PARAMS = {"strength": -1.0, "rule": ""}
PRECISION_VARIABLE = "NLI_DIST_SERVE_PRECISION"


class ServedModel(mlflow.pyfunc.PythonModel):
    _skip_type_hint_validation = True  # the signature says what it takes; else MLflow warns at every load

    def load_context(self, context: Any) -> None:
        if module := (context.model_config or {}).get("import"):  # a user's own network, stored beside this file
            import_module(module)
        saved = load_saved(Location.of(context.artifacts["model"]))
        self.classifier = at_precision(saved, os.environ.get(PRECISION_VARIABLE) or None)

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow reads hints as a schema
        given = {name: value for name, value in (params or {}).items() if value != DEFAULT_PARAMS[name]}
        try:
            answers = self.classifier.predict(
                model_input["premise"].tolist(), model_input["hypothesis"].tolist(), **given
            )
        except InputError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from None
        return pd.DataFrame(answers, columns=["label", "probabilities"])


mlflow.models.set_model(ServedModel())
