"""Two changes to how MLflow's scoring server reads a request. It has no setting or hook for either.

`tests/tracking/test_serving.py` notices when MLflow no longer needs the one for CSV.
"""

from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.pyfunc import scoring_server

_MARK = "_nli_dist"


def mend_request_parsing() -> None:
    """Requests for other models in this process are read as before."""
    stock_csv, stock_json = scoring_server.parse_csv_input, scoring_server.infer_and_parse_data
    if hasattr(stock_csv, _MARK):
        return

    def parse_csv(csv_input: Any, schema: Any = None) -> Any:
        """MLflow would read the texts None, NA and null as missing values."""
        if not _is_ours(schema):
            return stock_csv(csv_input, schema)
        try:
            rows = pd.read_csv(csv_input, header=None, dtype=str, na_filter=False)  # so that a row too wide is an error
        except pd.errors.EmptyDataError:
            return _no_pairs()
        except pd.errors.ParserError as error:
            raise MlflowException.invalid_parameter_value(f"The CSV cannot be read: {error}") from None
        return rows[1:].set_axis(rows.iloc[0].tolist(), axis=1)

    def parse_json(data: Any, schema: Any = None) -> Any:
        """Once MLflow has dropped the columns that a signature lacks, an empty batch looks like one with wrong names."""
        if _is_ours(schema) and len(data) == 1 and next(iter(data.values())) in ([], {}, {"columns": [], "data": []}):
            return _no_pairs()
        return stock_json(data, schema)

    setattr(parse_csv, _MARK, True)
    scoring_server.parse_csv_input, scoring_server.infer_and_parse_data = parse_csv, parse_json


def _is_ours(schema: Any) -> bool:
    return schema is not None and {"premise", "hypothesis", "id"} <= set(schema.input_names())


def _no_pairs() -> pd.DataFrame:
    return pd.DataFrame(columns=["premise", "hypothesis"])
