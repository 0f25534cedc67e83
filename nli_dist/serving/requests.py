"""What a registered model takes and gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, Object, Property

from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import Card
from nli_dist.io.readers.values import plain_value
from nli_dist.serving.mlflow_patches import Cell

PRECISION_VARIABLE = "NLI_DIST_SERVE_PRECISION"
# A parameter in a signature must have a default of its own type. These stand for leaving it out of `predict`.
DEFAULT_PARAMS = {
    **{"strength": -1.0, "rule": "", "min_confidence": 0.0, "on_error": "raise"},
    **{"long": "cut", "max_length": 0, "window": 0, "window_label": ""},
}
_PARAM_TYPES = {float: "double", int: "long", str: "string"}
_ROLES = ("premise", "hypothesis", "id")


def signature(card: Card) -> ModelSignature:
    """No input is required, since each has several names. None has a type, so that one bad cell need not fail its batch."""
    names = dict.fromkeys(name for own in _names(card.columns).values() for name in own)
    probabilities = Object([Property(label, "double") for label in card.labels])
    outputs = {"id": AnyType(), "label": "string", "probabilities": probabilities, "truncated": "boolean"}
    outputs |= {"evidence": Array("long"), "error": "string"}
    return ModelSignature(
        Schema([ColSpec(AnyType(), name, required=False) for name in names]),
        Schema([ColSpec(kind, name, required=name == "id") for name, kind in outputs.items()]),
        ParamSchema([ParamSpec(name, _PARAM_TYPES[type(value)], value) for name, value in DEFAULT_PARAMS.items()]),
    )


def answer(model: Classifier, request: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
    cells = {name: [cell.value if isinstance(cell, Cell) else cell for cell in request[name]] for name in request}
    request = pd.DataFrame(cells, index=range(len(request)), dtype=object)
    if len(request) == 1 and all(isinstance(cell, list | np.ndarray) for cell in request.iloc[0]):
        request = _rows_of(request.iloc[0])
    columns = {role: _column(request, role, names) for role, names in _names(model.columns).items()}
    given = {name: value for name, value in params.items() if value != DEFAULT_PARAMS[name]}
    answers = model.predict(columns["premise"], columns["hypothesis"], **given)
    if any("error" in each for each in answers):  # else pandas would fill the gaps with NaN, which JSON does not have
        answers = [each | {"error": each.get("error")} for each in answers]
    rows = [{"id": plain_value(own), **each} for own, each in zip(columns["id"], answers, strict=True)]
    return pd.DataFrame(rows, columns=None if rows else ["id", "label", "probabilities", "truncated"], dtype=object)


def _names(trained: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Each role's own name, and then those that the training sets had for it. A name with two roles has only its own."""
    taken = [name for role in _ROLES for name in trained.get(role, ())]
    return {
        role: [role, *(name for name in trained.get(role, ()) if name not in _ROLES and taken.count(name) == 1)]
        for role in _ROLES
    }


def _rows_of(lists: pd.Series) -> pd.DataFrame:
    """MLflow makes one row of a request that has a list for each column."""
    if len(set(map(len, lists))) > 1:
        raise InputError("The request's columns have different lengths.")
    return pd.DataFrame({name: list(values) for name, values in lists.items()}, dtype=object)


def _column(request: pd.DataFrame, role: str, names: list[str]) -> list[Any]:
    found = [name for name in names if name in request]
    if found:  # each record may use any of the names
        cells = zip(*(request[name].tolist() for name in found), strict=True)
        return [next((cell for cell in own if pd.isna(cell) is not True), None) for own in cells]
    if role == "id":
        return list(range(1, len(request) + 1))
    raise InputError(f"The request has no {role}. Give it as {' or '.join(map(repr, names))}.")
