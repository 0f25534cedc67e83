"""A set's plots of confidence: calibration, and accuracy against coverage."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from nli_dist.evaluation.scores import Calibration, CoveragePoint, SetScores
from nli_dist.reports.figures import BLUE, GREY, new_figure, widened
from nli_dist.reports.page import Block, Heading, Plot
from nli_dist.reports.text import Grid, percent

_NAMED_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def confidence_blocks(scores: SetScores) -> Iterator[Block]:
    yield Heading("Confidence", 3)
    answering = [point for point in scores.coverage if point.n]
    with new_figure(8 if answering else 4, 3.2) as figure:
        calibration, *others = figure.subplots(1, 1 + bool(answering), squeeze=False)[0]
        _calibration(calibration, scores.calibration)
        for axes in others:
            _coverage(axes, answering)
        yield Plot.of(figure, "Calibration, and accuracy against coverage")
    if named := [point for point in answering if point.min_confidence in _NAMED_THRESHOLDS]:
        rows = [["rows answered %", *(percent(own.coverage) for own in named)]]
        rows.append(["accuracy on those %", *(percent(own.accuracy) for own in named)])
        yield Grid(["--min-confidence", *(f"{own.min_confidence:g}" for own in named)], rows)


def _coverage(axes: Axes, points: Sequence[CoveragePoint]) -> None:
    x, y = ([100 * getattr(point, key) for point in points] for key in ("coverage", "accuracy"))
    axes.plot(x, y, color=BLUE, marker="o", markersize=3)
    axes.set(title="leaving the least sure rows unanswered", xlabel="coverage (%)", ylabel="accuracy (%)")
    axes.set(xlim=(0, 103), ylim=widened(axes.get_ylim()))


def _calibration(axes: Axes, calibration: Calibration) -> None:
    filled = [each for each in calibration.bins if each.n]
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1, linestyle="--")
    axes.plot(
        *([100 * getattr(each, key) for each in filled] for key in ("confidence", "accuracy")),
        color=BLUE,
        marker="o",
        markersize=4,
    )
    axes.set(
        title=f"calibration error {percent(calibration.expected_error)}%",
        xlabel="confidence (%)",
        ylabel="accuracy (%)",
    )
