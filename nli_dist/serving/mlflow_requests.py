"""The input and output of a registered model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, Object, Property

from nli_dist.errors import InputError
from nli_dist.inference.checking import Checker
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import Card
from nli_dist.io.readers.passages import passages_in
from nli_dist.io.readers.values import plain_value
from nli_dist.serving.mlflow_patches import Cell

PRECISION_VARIABLE = "NLI_DIST_SERVE_PRECISION"
# MLflow needs a default of the right type for each parameter. A parameter with this value is not passed to `predict`.
DEFAULT_PARAMS = {
    **{"strength": -1.0, "rule": "", "min_confidence": 0.0, "on_error": "raise"},
    **{"long": "auto", "max_length": 0, "window": 0, "window_label": "", "min_precision": 0.0},
}
_PARAM_TYPES = {float: "double", int: "long", str: "string"}
_ROLES = ("premise", "hypothesis", "id")


def signature(card: Card) -> ModelSignature:
    """Return the model's MLflow signature.

    No input column is required, because each has several possible names. The columns have no type, so that one bad
    value does not have to fail the whole batch.
    """
    names = dict.fromkeys(name for aliases in _accepted_names(card.columns).values() for name in aliases)
    names |= dict.fromkeys(["answer", "passages"])
    probabilities = Object([Property(label, "double") for label in card.labels])
    outputs = {"id": AnyType(), "label": "string", "probabilities": probabilities, "truncated": "boolean"}
    outputs |= {"evidence": Array("long"), "error": "string"}
    outputs |= {"supported": "boolean", "score": "double", "claims": AnyType(), "threshold": AnyType()}
    return ModelSignature(
        Schema([ColSpec(AnyType(), name, required=False) for name in names]),
        Schema([ColSpec(kind, name, required=name == "id") for name, kind in outputs.items()]),
        ParamSchema([ParamSpec(name, _PARAM_TYPES[type(value)], value) for name, value in DEFAULT_PARAMS.items()]),
    )


def example_request() -> pd.DataFrame:
    return pd.DataFrame([{"premise": "A man is playing a guitar on stage.", "hypothesis": "A person is making music."}])


def answer_request(model: Classifier, request: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
    cells = {name: [cell.value if isinstance(cell, Cell) else cell for cell in request[name]] for name in request}
    request = pd.DataFrame(cells, index=range(len(request)), dtype=object)
    if len(request) == 1 and all(isinstance(cell, list | np.ndarray) for cell in request.iloc[0]):
        request = _explode(request.iloc[0])
    options = {name: value for name, value in params.items() if value != DEFAULT_PARAMS[name]}
    names = _accepted_names(model.columns)
    if "passages" in request and "passages" not in names["premise"]:
        answers = _check(model, request, names, options)
    elif "min_precision" in options:
        raise InputError("min_precision applies only to a request with the columns 'answer' and 'passages'.")
    else:
        answers = model.predict(*(_column(request, role, names[role]) for role in _ROLES[:2]), **options)
    keys = dict.fromkeys(
        key for answer in answers for key in answer
    )  # Pandas would fill gaps with NaN, which is not JSON.
    ids = _column(request, "id", names["id"])
    rows = [{"id": plain_value(row_id), **keys, **answer} for row_id, answer in zip(ids, answers, strict=True)]
    return pd.DataFrame(rows, columns=None if rows else ["id", "label", "probabilities", "truncated"], dtype=object)


def _check(
    model: Classifier, request: pd.DataFrame, names: Mapping[str, list[str]], options: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Check a request's answers against their passages, as `nli-dist check` does."""
    for name in options.keys() - {"max_length", "window", "min_precision", "on_error"}:
        raise InputError(f"The parameter {name} does not apply to a request with passages.")
    model = model.reading(None, options.get("max_length"), options.get("window"), None)
    checker = Checker(model, options.get("min_precision"), options.get("on_error", "raise"))
    answers, cells = (
        _column(request, "answer", ["answer", *names["hypothesis"]]),
        _column(request, "passages", ["passages"]),
    )
    passages = (passages_in(cell) if isinstance(cell, str) else cell for cell in cells)
    return list(checker.check(zip(answers, passages, strict=True)))


def _accepted_names(trained: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the column names that a request may use for the premise, the hypothesis and the id.

    These are the standard name and the names in the training sets, except a name that was used for two different
    things.
    """
    used = [name for role in _ROLES for name in trained.get(role, ())]
    return {
        role: [role, *(name for name in trained.get(role, ()) if name not in _ROLES and used.count(name) == 1)]
        for role in _ROLES
    }


def _explode(lists: pd.Series) -> pd.DataFrame:
    """Turn one row of lists into a row for each pair. MLflow makes such a row when a request has a list for each column."""
    if len(set(map(len, lists))) > 1:
        raise InputError("The request's columns have different lengths.")
    return pd.DataFrame({name: list(values) for name, values in lists.items()}, dtype=object)


def _column(request: pd.DataFrame, role: str, names: list[str]) -> list[Any]:
    present = [name for name in names if name in request]
    if present:  # Each record may use any of the names.
        cells = zip(*(request[name].tolist() for name in present), strict=True)
        return [next((cell for cell in row if pd.isna(cell) is not True), None) for row in cells]
    if role == "id":
        return list(range(1, len(request) + 1))
    raise InputError(f"The request has no {role}. Give it as {' or '.join(map(repr, names))}.")
