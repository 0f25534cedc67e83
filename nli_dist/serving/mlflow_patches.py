"""All use of MLflow's private APIs. Most of it changes how the scoring server reads a request, for which it has no
hook.

Without these patches, the server turns a column of integers with a missing value into floats, reads the CSV texts None
and NA as missing values, and ignores unknown parameters. `tests/tracking/test_serving.py` fails when MLflow stops doing
so.
"""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow import MlflowException
from mlflow.pyfunc import PythonModel, scoring_server
from mlflow.types.schema import AnyType

from nli_dist.errors import first_line, suggestion
from nli_dist.io.readers.values import plain_value

_PATCHED = "_nli_dist"
_LAYOUTS = ("dataframe_records", "dataframe_split", "inputs", "instances")
_FLOAT_DIGITS = 17


class UncheckedPythonModel(PythonModel):
    """A model whose input is described only by its signature. MLflow would otherwise ask for type hints at every load."""

    _skip_type_hint_validation = True


@dataclass(frozen=True, repr=False)
class Cell:
    """Wraps one value of a request, so that pandas cannot convert its type when MLflow rebuilds the column."""

    value: Any

    def __repr__(self) -> str:
        return ascii(self.value)


def patch_request_parsing() -> None:
    """Make the scoring server use this module's parsers for nli-dist's models. Other models are not affected."""
    original_csv, original_json = scoring_server.parse_csv_input, scoring_server._parse_json_data
    original_invocations = scoring_server.invocations
    if hasattr(original_csv, _PATCHED):
        return

    def parse_csv(csv_input: Any, schema: Any = None) -> Any:
        return _read_csv(csv_input) if _is_our_schema(schema) else original_csv(csv_input, schema)

    def parse_json(data: Any, metadata: Any, input_schema: Any) -> Any:
        if not _is_our_schema(input_schema):
            return original_json(data, metadata, input_schema)
        pairs, params = _read_json(data, [param.name for param in metadata.get_params_schema().params])
        return scoring_server.ParsedJsonInput(pairs, params, False)

    def invocations(data: Any, content_type: str, model: Any, input_schema: Any) -> Any:
        if _is_our_schema(input_schema) and (content_type or "").startswith(scoring_server.CONTENT_TYPE_PARQUET):
            data, content_type = _parquet_as_json(data), scoring_server.CONTENT_TYPE_JSON
        return original_invocations(data, content_type, model, input_schema)

    setattr(parse_csv, _PATCHED, True)
    scoring_server.parse_csv_input, scoring_server._parse_json_data = parse_csv, parse_json
    scoring_server.invocations = invocations


def _is_our_schema(schema: Any) -> bool:
    return (
        schema is not None
        and {"premise", "hypothesis", "id"} <= set(schema.input_names())
        and all(isinstance(kind, AnyType) for kind in schema.input_types())
    )


def _read_csv(csv_input: Any) -> pd.DataFrame:
    try:  # With header=None, a row that has too many cells is an error.
        rows = pd.read_csv(csv_input, header=None, dtype=str, na_filter=False)
    except pd.errors.EmptyDataError:
        return _frame([])
    except pd.errors.ParserError as error:
        raise _bad_request(f"The CSV cannot be read: {error}") from None
    return rows[1:].set_axis(rows.iloc[0].tolist(), axis=1)


def _parquet_as_json(content: bytes) -> str:
    try:
        return json.dumps({"dataframe_records": plain_value(pq.read_table(pa.BufferReader(content)).to_pylist())})
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _bad_request(f"The Parquet file cannot be read: {first_line(error)}") from None


def _read_json(content: str | bytes, known: list[str]) -> tuple[pd.DataFrame, Any]:
    """Return the pairs and the parameters of a JSON request. A parameter that is not in `known` is an error."""
    try:
        body = json.loads(content, parse_float=_parse_decimal)
    except (ValueError, RecursionError) as error:
        raise _bad_request(f"The request is not valid JSON: {first_line(error)}") from None
    layouts = [key for key in _LAYOUTS if key in body] if isinstance(body, dict) else []
    if len(layouts) != 1:
        raise _bad_request(f"A request is a JSON object with exactly one of the keys {', '.join(_LAYOUTS)}.")
    data, params = body.pop(layouts[0]), body.pop("params", None)
    for key in body:
        advice = "Put it under 'params'." if key in known else "Apart from the pairs, it may have only 'params'."
        raise _bad_request(f"The request has the unknown key {key[:80]!r}. {advice}")
    for name in params if isinstance(params, dict) else ():
        if name not in known:
            raise _bad_request(f"There is no parameter {name[:80]!r}. {suggestion(name[:80], known)}")
    return _frame(_records(layouts[0], data)), params


def _parse_decimal(text: str) -> float | str:
    """Parse a JSON number. If it has more digits than a float can hold, keep it as text, so that such ids stay distinct."""
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    return text if len(digits) > _FLOAT_DIGITS and Decimal(text) != float(text) else float(text)


def _records(layout: str, data: Any) -> list[dict[str, Any]]:
    """Return a dict for each pair, from any of the layouts that MLflow accepts."""
    if data in ([], {}):
        return []
    if layout == "dataframe_split":
        parts: Any = data if isinstance(data, dict) else {}
        names, rows = parts.get("columns", []), parts.get("data")
        if not (_is_list_of(names, str) and _is_list_of(rows, list)) or any(len(row) != len(names) for row in rows):
            raise _bad_request("dataframe_split needs 'columns', and 'data' with a value for each column in each row.")
        if len(set(names)) < len(names):
            raise _bad_request("The request has two columns with the same name.")
        return [dict(zip(names, row, strict=True)) for row in rows]
    if isinstance(data, dict) and layout != "dataframe_records":  # Each column is a list, or one value for all rows.
        if "passages" in data and isinstance(data.get("answer"), str):
            return [data]
        lengths = {len(values) for values in data.values() if isinstance(values, list)} or {1}
        if len(lengths) > 1:
            raise _bad_request("The request's columns have different lengths.")
        return [
            {name: values[row] if isinstance(values, list) else values for name, values in data.items()}
            for row in range(lengths.pop())
        ]
    if not _is_list_of(data, dict):
        raise _bad_request(f"{layout} must be a list with an object for each pair.")
    return data


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Build the model's input. An empty batch gets the usual column names, or it would look like one with wrong names."""
    cells = [{name: Cell(value) for name, value in record.items()} for record in records]
    return pd.DataFrame(cells, columns=None if records else ["premise", "hypothesis"])


def _bad_request(message: str) -> MlflowException:
    return MlflowException.invalid_parameter_value(message)
