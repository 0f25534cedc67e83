"""The registered model's code. MLflow runs this file, beside its own copy of the package, when it loads the model."""

import os
from importlib import import_module
from typing import Any

import mlflow

from nli_dist.errors import InputError
from nli_dist.inference.precision import at_precision
from nli_dist.inference.saved import load_saved
from nli_dist.io.storage import Location
from nli_dist.serving.mlflow_patches import mend_request_parsing
from nli_dist.serving.requests import PRECISION_VARIABLE, answer


class ServedModel(mlflow.pyfunc.PythonModel):
    _skip_type_hint_validation = True  # the signature says what it takes; else MLflow warns at every load

    def load_context(self, context: Any) -> None:
        if module := (context.model_config or {}).get("import"):  # a user's own network, stored beside this file
            import_module(module)
        saved = load_saved(Location.of(context.artifacts["model"]))
        self.classifier = at_precision(saved, os.environ.get(PRECISION_VARIABLE) or None)
        mend_request_parsing()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow reads hints as a schema
        try:
            return answer(self.classifier, model_input, params or {})
        except InputError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from None


mlflow.models.set_model(ServedModel())
