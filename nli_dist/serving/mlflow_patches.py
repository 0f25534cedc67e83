"""Changes to how MLflow's scoring server reads a request. It has no setting or hook for any of them.

Left alone, it turns a column of integers with a gap into floats, reads the CSV texts None and NA as missing values, and
ignores a parameter that it does not know. `tests/tracking/test_serving.py` notices when it no longer does.
"""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from mlflow import MlflowException
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import AnyType

from nli_dist.errors import first_line, suggestion
from nli_dist.io.readers.values import plain_value

_MARK = "_nli_dist"
_LAYOUTS = ("dataframe_records", "dataframe_split", "inputs", "instances")
_FLOAT_DIGITS = 17


@dataclass(frozen=True, repr=False)
class Cell:
    """A value as the request had it. MLflow rebuilds each column, and pandas would convert a bare number there."""

    value: Any

    def __repr__(self) -> str:
        return ascii(self.value)


def mend_request_parsing() -> None:
    """Requests for other models in this process are read as before."""
    stock_csv, stock_json = scoring_server.parse_csv_input, scoring_server._parse_json_data
    stock_invocations = scoring_server.invocations
    if hasattr(stock_csv, _MARK):
        return

    def parse_csv(csv_input: Any, schema: Any = None) -> Any:
        return _read_csv(csv_input) if _is_ours(schema) else stock_csv(csv_input, schema)

    def parse_json(data: Any, metadata: Any, input_schema: Any) -> Any:
        if not _is_ours(input_schema):
            return stock_json(data, metadata, input_schema)
        pairs, params = _read_json(data, [param.name for param in metadata.get_params_schema().params])
        return scoring_server.ParsedJsonInput(pairs, params, False)

    def invocations(data: Any, content_type: str, model: Any, input_schema: Any) -> Any:
        if _is_ours(input_schema) and (content_type or "").startswith(scoring_server.CONTENT_TYPE_PARQUET):
            data, content_type = _parquet_as_json(data), scoring_server.CONTENT_TYPE_JSON
        return stock_invocations(data, content_type, model, input_schema)

    setattr(parse_csv, _MARK, True)
    scoring_server.parse_csv_input, scoring_server._parse_json_data = parse_csv, parse_json
    scoring_server.invocations = invocations


def _is_ours(schema: Any) -> bool:
    return (
        schema is not None
        and {"premise", "hypothesis", "id"} <= set(schema.input_names())
        and all(isinstance(kind, AnyType) for kind in schema.input_types())
    )


def _read_csv(csv_input: Any) -> pd.DataFrame:
    try:
        rows = pd.read_csv(csv_input, header=None, dtype=str, na_filter=False)  # so that a row too wide is an error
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
    """A request's pairs and its parameters, of which each must be one of `known`."""
    try:
        body = json.loads(content, parse_float=_fraction)
    except (ValueError, RecursionError) as error:
        raise _bad_request(f"The request is not valid JSON: {first_line(error)}") from None
    layouts = [key for key in _LAYOUTS if key in body] if isinstance(body, dict) else []
    if len(layouts) != 1:
        raise _bad_request(f"A request is a JSON object with exactly one of the keys {', '.join(_LAYOUTS)}.")
    data, params = body.pop(layouts[0]), body.pop("params", None)
    for key in body:
        advice = "Put it under 'params'." if key in known else "Beside the pairs, it may have only 'params'."
        raise _bad_request(f"The request has the unknown key {key[:80]!r}. {advice}")
    for name in params if isinstance(params, dict) else ():
        if name not in known:
            raise _bad_request(f"There is no parameter {name[:80]!r}. {suggestion(name[:80], known)}")
    return _frame(_records(layouts[0], data)), params


def _fraction(spelling: str) -> float | str:
    """A number with more digits than a float holds stays text, so that two such ids cannot become one."""
    digits = spelling.lower().partition("e")[0].replace(".", "").strip("-0")
    return spelling if len(digits) > _FLOAT_DIGITS and Decimal(spelling) != float(spelling) else float(spelling)


def _records(layout: str, data: Any) -> list[dict[str, Any]]:
    if data in ([], {}):
        return []
    if layout == "dataframe_split":
        parts: Any = data if isinstance(data, dict) else {}
        names, rows = parts.get("columns", []), parts.get("data")
        if not (_is_list_of(names, str) and _is_list_of(rows, list)) or any(len(row) != len(names) for row in rows):
            raise _bad_request("dataframe_split needs 'columns', and 'data' with a value for each column in each row.")
        if len(set(names)) < len(names):
            raise _bad_request("The request has two columns of one name.")
        return [dict(zip(names, row, strict=True)) for row in rows]
    if isinstance(data, dict) and layout != "dataframe_records":  # a list for each column, or one value for all rows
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
    """An empty batch gets the usual names, since MLflow would leave it looking like one with wrong names."""
    cells = [{name: Cell(value) for name, value in record.items()} for record in records]
    return pd.DataFrame(cells, columns=None if records else ["premise", "hypothesis"])


def _bad_request(message: str) -> MlflowException:
    return MlflowException.invalid_parameter_value(message)
