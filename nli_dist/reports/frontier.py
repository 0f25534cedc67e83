"""Plots of the frontier, which shows accuracy against accuracy on the hard subset as the debiasing strength grows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.scores import SetScores
from nli_dist.reports.figures import COLOURS, with_minimum_span
from nli_dist.reports.point_labels import PointLabel, label_points
from nli_dist.reports.text import debias_text

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_LABELLED_STRENGTHS = (0, 0.5, 0.25, 0.75)
_MAX_CURVES_WITH_QUARTERS = 3

FRONTIER_NOTE = (
    "Each curve is one debiasing rule, and the numbers on it are strengths. Up and to the right is better, and models are "
    "comparable only at equal accuracy. A star marks the strength that the model uses."
)


def has_frontier(scores: SetScores) -> bool:
    return scores.hard_accuracy is not None and bool(scores.frontier)


def draw_frontier(figure: Figure, models: Mapping[Any, tuple[SetScores, Debias]]) -> None:
    """Draw a curve for each rule of each model. `models` has each model's scores on one set, and its debiasing."""
    axes, labels, several = figure.subplots(), list[PointLabel](), len(models) > 1
    curves = sum(len(scores.frontier.keys() - {"none"}) for scores, _ in models.values())
    for number, (name, (scores, debias)) in enumerate(models.items()):
        prefix, rules = f"{name}: " if several else "", [rule for rule in scores.frontier if rule != "none"]
        colours = {rule: COLOURS[(number if several else index) % len(COLOURS)] for index, rule in enumerate(rules)}
        for index, rule in enumerate(rules):
            curve = scores.frontier[rule]
            x, y = ([100 * getattr(point, key) for point in curve] for key in ("accuracy", "hard_accuracy"))
            dashes = ":" if rule == "expert" else _DASHES[index % len(_DASHES)]
            axes.plot(x, y, linestyle=dashes, color=colours[rule], linewidth=1.4, label=f"{prefix}{rule}")
            labels += mark_strengths(axes, [point.strength for point in curve], x, y, colours[rule], curves)
        colour = colours.get(debias.rule, COLOURS[number % len(COLOURS)])
        chosen, title = (100 * scores.accuracy, 100 * (scores.hard_accuracy or 0)), debias_text(debias)
        axes.scatter(
            *chosen, marker="*", s=170, color=colour, ec="white", zorder=3, label=f"{prefix}as chosen ({title})"
        )
        labels.append(PointLabel(*chosen, f"{debias.strength:g}", colour, is_chosen=True))
    axes.set(xlabel="accuracy (%)", ylabel="accuracy on the hard subset (%)")
    leave_room(axes)
    figure.legend(loc="outside right upper", handlelength=3)
    label_points({axes: labels})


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
    axes.set(xlim=with_minimum_span(axes.get_xlim()), ylim=with_minimum_span(axes.get_ylim()))
