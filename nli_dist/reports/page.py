"""A self-contained HTML page. It has no script and loads no other file, and all text in it is escaped."""

import base64
import functools
import io
from dataclasses import dataclass, field
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from nli_dist.reports.text import Table

_NOT_IN_XML = bytes(set(range(32)) - set(b"\t\n\r"))  # One of these in a label would make the SVG file invalid.
_SIGNATURE = (
    b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">\n<link rel="icon" href="data:,">"""
)
_CHARACTERS_ACROSS = 120
_SHORT_TEXT = 30


class Heading(NamedTuple):
    text: str
    level: int = 2
    unfolded: bool = False
    """Whether a notebook shows the section's content without a click."""


@dataclass(frozen=True)
class Plot:
    svg: bytes
    description: str

    @staticmethod
    def of(figure: Figure, description: str) -> "Plot":
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
        return Plot(content.getvalue().translate(None, _NOT_IN_XML), description)

    @property
    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


Block = str | Heading | Table | Plot


@dataclass(frozen=True)
class Page:
    title: str
    blocks: list[Block] = field(default_factory=list)

    def html(self) -> bytes:
        return _templates().get_template("page.html").render(page=self).encode()


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("nli_dist.reports"), autoescape=True, trim_blocks=True)
    templates.globals["long_columns"] = _long_columns
    return templates


def _long_columns(table: Table) -> list[int]:
    """Return the columns whose cells get a line of their own, because the table's text does not fit across the page.

    The first column names a row, so it stays where it is.
    """
    widths = [max(len(row[column]) for row in table.rows) for column in range(table.text_columns)]
    if sum(widths) <= _CHARACTERS_ACROSS:
        return []
    return [column for column, width in enumerate(widths) if column and width > _SHORT_TEXT]


def is_page(content: bytes) -> bool:
    """Return whether `content` is the start of a page that nli-dist wrote."""
    return _SIGNATURE in content[:1000]
