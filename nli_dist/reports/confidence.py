"""Plots of a model's confidence on a set: its calibration, and its accuracy against its coverage."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from nli_dist.evaluation.scores import Calibration, CoveragePoint, SetScores
from nli_dist.reports.figures import BLUE, GREY, new_figure, percent_limits
from nli_dist.reports.page import Block, Heading, Plot
from nli_dist.reports.point_labels import PointLabel, label_points
from nli_dist.reports.text import Table, percent
from nli_dist.wording import argument

_TABLE_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def confidence_blocks(scores: SetScores) -> Iterator[Block]:
    if not any(each.n for each in scores.calibration.bins):
        return
    yield Heading("Confidence", 3)
    points = [point for point in scores.coverage if point.n]
    with new_figure(8 if points else 4, 3.2) as figure:
        calibration, *others = figure.subplots(1, 2 if points else 1, squeeze=False)[0]
        _draw_calibration(calibration, scores.calibration)
        for axes in others:
            _draw_coverage(axes, points)
            label_points({axes: _threshold_labels(points)})
        yield Plot.of(figure, "Calibration, and accuracy against coverage")
    if listed := [point for point in points if point.min_confidence in _TABLE_THRESHOLDS]:
        rows = [["rows answered %", *(percent(point.coverage) for point in listed)]]
        rows.append(["accuracy on those %", *(percent(point.accuracy) for point in listed)])
        yield Table([argument("--min-confidence").strip("`"), *(f"{point.min_confidence:g}" for point in listed)], rows)


def _threshold_labels(points: Sequence[CoveragePoint]) -> list[PointLabel]:
    return [
        PointLabel(100 * point.coverage, 100 * (point.accuracy or 0), f"{point.min_confidence:g}", BLUE)
        for point in points
        if point.min_confidence in _TABLE_THRESHOLDS
    ]


def _draw_coverage(axes: Axes, points: Sequence[CoveragePoint]) -> None:
    x, y = ([100 * getattr(point, key) for point in points] for key in ("coverage", "accuracy"))
    axes.plot(x, y, color=BLUE, marker="o", markersize=3)
    axes.set(title="abstaining below a confidence", xlabel="coverage (%)", ylabel="accuracy (%)")
    axes.set(xlim=(0, 103), ylim=percent_limits(axes.get_ylim()))


def _draw_calibration(axes: Axes, calibration: Calibration) -> None:
    filled = [each for each in calibration.bins if each.n]
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1, linestyle="--")
    x, y = ([100 * getattr(each, key) for each in filled] for key in ("confidence", "accuracy"))
    axes.plot(x, y, color=BLUE, marker="o", markersize=4)
    axes.set_title(f"calibration error {percent(calibration.expected_error)}%")
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)")
