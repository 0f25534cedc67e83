"""A self-contained HTML page, or a part of a notebook's. It has no script, loads no file, and escapes all text."""

import base64
import functools
import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from nli_dist.reports.text import Table

if TYPE_CHECKING:  # A page of tables does not wait for Matplotlib.
    from matplotlib.figure import Figure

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
    content: bytes
    description: str
    media_type: str = "image/svg+xml"

    @staticmethod
    def of(figure: "Figure", description: str) -> "Plot":
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
        return Plot(content.getvalue().translate(None, _NOT_IN_XML), description)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


Block = str | Heading | Table | Plot


@dataclass(frozen=True)
class Page:
    title: str
    blocks: list[Block] = field(default_factory=list)

    def html(self) -> bytes:
        return _templates().get_template("page.html").render(page=self).encode()

    def fragment(self) -> str:
        """Return the HTML for a notebook's cell. Its sections fold, and its styles apply to nothing outside it."""
        html = _templates().get_template("fragment.html").render(page=self, sections=_nested(self.blocks))
        return html.encode(errors="backslashreplace").decode()  # A kernel cannot send a lone surrogate.


def _nested(blocks: list[Block]) -> list[Any]:
    """Return each block of the top level with None, and each of its headings with the nested blocks of its section."""
    stack: list[tuple[int, list[Any]]] = [(0, [])]
    for block in blocks:
        if isinstance(block, Heading):
            stack = [each for each in stack if each[0] < block.level] + [(block.level, [])]
            stack[-2][1].append((block, stack[-1][1]))
        else:
            stack[-1][1].append((block, None))
    return stack[0][1]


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
