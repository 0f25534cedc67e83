"""What the results of the Python functions share: a notebook displays them, and they convert to a DataFrame.

A server's answers are such results too, so importing this module loads neither Matplotlib nor Jinja.
"""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from nli_dist.reports.page import Page

Record = Mapping[str, Any]


class Result:
    """A mixin for a result. A subclass has `_page` for its display, and `_records` for the rows of its DataFrame."""

    def to_pandas(self) -> "pd.DataFrame":
        """Return the result's main table, with scores as fractions. `docs/notebooks.md` lists the columns."""
        return data_frame(self._records())

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def _records(self) -> Iterable[Record]:
        raise NotImplementedError

    def _page(self) -> "Page":
        raise NotImplementedError


class Report(Result, dict[str, Any]):
    """A result that is a dict. What its display needs beyond its items is in attributes, which `==` and JSON ignore."""

    title = ""


class Stream(Generator[dict[str, Any], None, None]):
    """A generator of a command's lines. Nothing is computed until it is read, and displaying it reads nothing."""

    def __init__(
        self, lines: Generator[dict[str, Any], None, None], records: Callable[[Record], Iterable[Record]]
    ) -> None:
        self._lines, self._records = lines, records

    def send(self, value: None) -> dict[str, Any]:
        return self._lines.send(value)

    def throw(self, *error: Any) -> dict[str, Any]:
        return self._lines.throw(*error)

    def to_pandas(self) -> "pd.DataFrame":
        """Read the lines that are left, and return them as a DataFrame."""
        return data_frame(record for line in self for record in self._records(line))

    def __repr__(self) -> str:
        return "<A stream of results. Iterate over it, or call its to_pandas().>"


def data_frame(records: Iterable[Record]) -> "pd.DataFrame":
    """Return a row for each record. Integers and booleans keep their type in a column with gaps, so an id stays exact."""
    import pandas as pd

    def column(values: list[Any]) -> pd.Series:
        kinds = set(map(type, values))
        if kinds == {int, type(None)}:
            return pd.Series(values, dtype="Int64" if all(abs(each or 0) < 2**63 for each in values) else object)
        return pd.Series(values, dtype="boolean" if kinds == {bool, type(None)} else None)

    rows = list(records)
    names = dict.fromkeys(name for row in rows for name in row)
    return pd.DataFrame({name: column([row.get(name) for row in rows]) for name in names})
