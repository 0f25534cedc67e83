"""A saved model as an MLflow `pyfunc` model. Registered versions import `ServedModel` from here, so it must not move."""

import os
from importlib import import_module
from typing import Any

from mlflow import MlflowException

from nli_dist.errors import InputError
from nli_dist.inference.precision import at_precision
from nli_dist.inference.saved import load_saved
from nli_dist.io.storage import Location
from nli_dist.serving.mlflow_patches import UncheckedPythonModel, patch_request_parsing
from nli_dist.serving.mlflow_requests import PRECISION_VARIABLE, answer_request


class ServedModel(UncheckedPythonModel):
    def load_context(self, context: Any) -> None:
        if module := (context.model_config or {}).get("import"):  # This is the module of a custom method.
            import_module(module)
        saved = load_saved(Location.of(context.artifacts["model"]))
        self.classifier = at_precision(saved, os.environ.get(PRECISION_VARIABLE) or None)
        patch_request_parsing()

    # This method has no type hints, because MLflow would read them as the input schema.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        try:
            return answer_request(self.classifier, model_input, params or {})
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
