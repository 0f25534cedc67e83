"""What all plots share. They are drawn without pyplot, so no window and no global state is involved."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8a8a"  # told apart with every common colour blindness
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

_LEAST_SPAN = 2
_DRAWING = threading.RLock()  # a study's runs finish in threads, and matplotlib's settings are global
_STYLE = {
    "text.parse_math": False,  # users' names and labels are text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), layout="constrained")


def widened(limits: tuple[float, float]) -> tuple[float, float]:
    """An axis in percent spans at least two points, or a few rows' noise would look like an effect."""
    margin = max(0, _LEAST_SPAN - (limits[1] - limits[0])) / 2
    return limits[0] - margin, limits[1] + margin


def to_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()
