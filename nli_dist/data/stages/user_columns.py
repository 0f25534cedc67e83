"""The stage that prepares columns of the user's data for a method that reads them."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.rows import Rows
from nli_dist.data.stages.workspace import Workspace
from nli_dist.io.cache import Shards
from nli_dist.io.readers.columns import KEEP


def typed(workspace: Workspace, rows: Rows, names: Sequence[str]) -> Shards:
    """Add the named columns. One that holds only numbers or missing values becomes float32, and any other stays JSON."""
    numeric = {name: _holds_numbers(rows, name) for name in names}
    return workspace.add_columns(rows, ("own", numeric), lambda: partial(_convert, numeric))


def _holds_numbers(rows: Rows, name: str) -> bool:
    try:
        for index in range(len(rows.shards.sizes)):
            _numbers(rows.shards.read(index, [KEEP + name])[KEEP + name].unique())
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    values = map(json.loads, column.to_pylist())
    return np.array([math.nan if value in (None, "") else float(value) for value in values], np.float32)


def _convert(numeric: Mapping[str, bool], table: pa.Table) -> dict[str, Any]:
    return {
        name: _numbers(table[KEEP + name]) if is_number else table[KEEP + name] for name, is_number in numeric.items()
    }
