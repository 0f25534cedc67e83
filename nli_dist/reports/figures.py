"""The style and the helpers that all plots share. Plots do not use pyplot, so they need no window and no global state."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#8a8a8a"  # These look different under every common colour blindness.
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")

_MIN_SPAN_POINTS = 2
_MARKER_ROOM = 0.04
_DRAWING_LOCK = threading.RLock()  # Matplotlib's settings are global, and a study's runs finish in threads.
_STYLE = {
    "text.parse_math": False,  # A $ in a user's name or label is plain text.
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
    with _DRAWING_LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), layout="constrained")


def percent_limits(limits: tuple[float, float]) -> tuple[float, float]:
    """Return the limits of an axis in percent. They span at least two points, so that noise does not look like an effect.

    They pass 0 and 100 only by the room that a marker needs, which is too little for a tick.
    """
    span = min(max(limits[1] - limits[0], _MIN_SPAN_POINTS), 100 * (1 + 2 * _MARKER_ROOM))
    room = _MARKER_ROOM * min(span, 100)
    low = max(min((limits[0] + limits[1] - span) / 2, 100 + room - span), -room)
    return low, low + span


def to_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()
