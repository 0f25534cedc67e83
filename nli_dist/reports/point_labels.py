"""Labels for the points of a plot, placed so that they cover neither each other nor a labelled point."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

_FONT_SIZE = 8
# All distances are in typographic points.
_GAPS = (3, 11, 22, 34)
"""The distances from a point that its label may have. At any but the first, a thin line joins the two."""
_DIRECTIONS = [np.array([np.cos(angle), np.sin(angle)]) for angle in np.radians([45, 90, 0, 135, -45, 180, -90, -135])]
_MARGIN = 1.5
_SAME_PLACE = 4


class PointLabel(NamedTuple):
    x: float
    y: float
    text: str
    colour: str = "black"
    is_chosen: bool = False
    """Whether the point has a large marker. Its label is bold, and gets its place first."""


def label_points(labels: Mapping[Axes, Sequence[PointLabel]]) -> None:
    """Label points on the axes of one figure. Call this last, since it fixes the figure's layout.

    Earlier labels get the better places. A label is left out if there is no room, or if its point lies under an earlier one
    of the same colour or with the same text.
    """
    figure = next(iter(labels)).get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, points in labels.items():
        _label(axes, sorted(points, key=lambda point: not point.is_chosen), figure.dpi / 72)


def _label(axes: Axes, points: Sequence[PointLabel], pixels_per_point: float) -> None:
    def pixels(point: PointLabel) -> np.ndarray:
        return axes.transData.transform((point.x, point.y))

    shown: list[PointLabel] = []
    for point in (each for each in points if np.isfinite(pixels(each)).all()):
        alike = (each for each in shown if each.colour == point.colour or each.text == point.text)
        if all(np.hypot(*(pixels(each) - pixels(point))) > _SAME_PLACE * pixels_per_point for each in alike):
            shown.append(point)
    radii = [(6 if point.is_chosen else 2) * pixels_per_point for point in shown]
    markers = [Bbox([pixels(point)] * 2).padded(radius) for point, radius in zip(shown, radii, strict=True)]
    curves = [line.get_transform().transform_path(line.get_path()) for line in axes.lines]
    taken: list[Bbox] = []
    leaders: list[Path] = []
    for point, radius in zip(shown, radii, strict=True):
        weight = "bold" if point.is_chosen else "normal"
        text = axes.text(
            point.x, point.y, point.text, color=point.colour, size=_FONT_SIZE, weight=weight, ha="center", va="center"
        )
        free = []
        for rank, box in _places(pixels(point), np.array(text.get_window_extent().size), radius, pixels_per_point):
            leader = Path([pixels(point), np.clip(pixels(point), box.p0, box.p1)])
            padded = box.padded(_MARGIN * pixels_per_point)
            is_inside = all(axes.bbox.contains(*corner) for corner in padded.corners())
            if is_inside and not padded.count_overlaps([*markers, *taken]) and not _crossings([leader], taken):
                cost = rank + 2.5 * _crossings(curves, [box]) + 5 * _crossings(leaders, [padded])
                free.append((cost, rank, box, leader))
        if not free:
            text.remove()
            continue
        _, rank, box, leader = min(free, key=lambda place: place[0])
        to_data = axes.transData.inverted().transform
        text.set_position(tuple(to_data((box.p0 + box.p1) / 2)))
        taken.append(box)
        if rank:
            leaders.append(leader)
            axes.plot(*to_data(leader.vertices).T, color=point.colour, linewidth=0.5, scalex=False, scaley=False)


def _places(point: np.ndarray, size: np.ndarray, radius: float, pixels_per_point: float) -> Iterator[tuple[int, Bbox]]:
    """Yield each box that a label of this size may have, with the index of its distance in `_GAPS`."""
    for rank, gap in enumerate(_GAPS):
        for direction in _DIRECTIONS:
            centre = point + direction * (radius + gap * pixels_per_point) + np.round(direction) * size / 2
            yield rank, Bbox([centre - size / 2, centre + size / 2])


def _crossings(paths: Sequence[Path], boxes: Sequence[Bbox]) -> int:
    return sum(path.intersects_bbox(box, filled=False) for path in paths for box in boxes)
