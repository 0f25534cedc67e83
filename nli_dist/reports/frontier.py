"""Plots of the frontier, which shows accuracy against accuracy on the hard subset as the debiasing strength grows."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.scores import SetScores
from nli_dist.reports.figures import COLOURS, percent_limits
from nli_dist.reports.point_labels import PointLabel, label_points
from nli_dist.reports.text import debias_text

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_LABELLED_STRENGTHS = (0, 0.5, 0.25, 0.75)
_MAX_CURVES_WITH_QUARTERS = 3
_MAX_CURVES_TOGETHER = 3
_PANEL_INCHES = 4.6
_FAINT = "#c4c4c4"

FRONTIER_NOTE = (
    "Each curve is one debiasing rule, and the numbers on it are strengths. Up and to the right is better, and models are "
    "comparable only at equal accuracy. A star marks the strength that the model uses."
)


def has_frontier(scores: SetScores) -> bool:
    return scores.hard_accuracy is not None and bool(scores.frontier)


def draw_frontier(figure: Figure, models: Mapping[Any, tuple[SetScores, Debias]]) -> None:
    """Draw a curve for each rule of each model. `models` has each model's scores on one set, and its debiasing.

    If one plot would be crowded, each model gets a panel, with the same axes and with the other models in grey.
    """
    curves = sum(len(_curves(scores)) for scores, _ in models.values())
    if len(models) > 1 and curves > _MAX_CURVES_TOGETHER:
        labels = _draw_panels(figure, models)
    else:
        axes = figure.subplots()
        labels = {axes: []}
        for number, (name, (scores, debias)) in enumerate(models.items()):
            prefix, colours = (f"{name}: ", [COLOURS[number % len(COLOURS)]]) if len(models) > 1 else ("", COLOURS)
            labels[axes] += _draw_model(axes, scores, debias, prefix, colours, curves)
        figure.legend(loc="outside right upper", handlelength=3)
    for axes in labels:
        axes.set(xlabel="accuracy (%)", ylabel="accuracy on the hard subset (%)")
        leave_room(axes)
    label_points(labels)


def _draw_panels(figure: Figure, models: Mapping[Any, tuple[SetScores, Debias]]) -> dict[Axes, list[PointLabel]]:
    across = 2 if len(models) in (2, 4) else 3
    down, labels = math.ceil(len(models) / across), {}
    figure.set_figheight(_PANEL_INCHES * down)
    for position, (name, (scores, debias)) in enumerate(models.items(), 1):
        axes = figure.add_subplot(down, across, position, title=textwrap.fill(str(name), 36))
        for other in (each for key, (each, _) in models.items() if key != name):
            for x, y in _curves(other).values():
                axes.plot(x, y, color=_FAINT, linewidth=1)
            axes.scatter(*_chosen(other), marker="*", s=90, color=_FAINT)
        labels[axes] = _draw_model(axes, scores, debias, "", COLOURS, len(_curves(scores)))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize=8, columnspacing=1)
    return labels


def _draw_model(
    axes: Axes, scores: SetScores, debias: Debias, prefix: str, colours: Sequence[str], curves: int
) -> list[PointLabel]:
    """Draw one model's curves and its star, on a plot of so many `curves`, and return their labels.

    Among many curves, a rule that the model does not use is thin, and is labelled only at its end.
    """
    labels, of_rule = list[PointLabel](), dict(zip(_curves(scores), cycle(colours)))
    for index, (rule, (x, y)) in enumerate(_curves(scores).items()):
        dashes = ":" if rule == "expert" else _DASHES[index % len(_DASHES)]
        is_minor = curves > _MAX_CURVES_TOGETHER and debias.rule in of_rule.keys() - {rule}
        width, marked = (0.7, slice(-1, None)) if is_minor else (1.6, slice(None))
        axes.plot(x, y, linestyle=dashes, color=of_rule[rule], linewidth=width, label=f"{prefix}{rule}")
        strengths = [point.strength for point in scores.frontier[rule]]
        labels += mark_strengths(axes, strengths[marked], x[marked], y[marked], of_rule[rule], curves)
    colour, title = of_rule.get(debias.rule, colours[0]), f"{prefix}as chosen ({debias_text(debias)})"
    axes.scatter(*_chosen(scores), marker="*", s=170, color=colour, ec="white", zorder=3, label=title)
    return [*labels, PointLabel(*_chosen(scores), f"{debias.strength:g}", colour, is_chosen=True)]


def _curves(scores: SetScores) -> dict[str, np.ndarray]:
    """Return each rule's accuracies and hard accuracies, in percent."""
    return {
        rule: 100 * np.array([(point.accuracy, point.hard_accuracy) for point in curve], float).T
        for rule, curve in scores.frontier.items()
        if rule != "none"
    }


def _chosen(scores: SetScores) -> tuple[float, float]:
    return 100 * scores.accuracy, 100 * (scores.hard_accuracy or 0)


def mark_strengths(
    axes: Axes,
    strengths: Sequence[float],
    x: Sequence[float] | np.ndarray,
    y: Sequence[float] | np.ndarray,
    colour: str,
    curves: int,
) -> list[PointLabel]:
    """Put dots on a curve at its end and at round strengths, and return their labels. A plot of many `curves` gets fewer."""
    first, *others = _LABELLED_STRENGTHS[: None if curves <= _MAX_CURVES_WITH_QUARTERS else 2]
    wanted = dict.fromkeys([first, *strengths[-1:], *others])
    places = [strengths.index(strength) for strength in wanted if strength in strengths]
    axes.scatter([x[at] for at in places], [y[at] for at in places], s=12, color=colour, zorder=2.5)
    return [PointLabel(x[at], y[at], f"{strengths[at]:g}", colour) for at in places]


def leave_room(axes: Axes) -> None:
    """Set the limits of a frontier's axes, with room for the labels of the outermost points."""
    axes.margins(0.09)
    axes.set(xlim=percent_limits(axes.get_xlim()), ylim=percent_limits(axes.get_ylim()))
