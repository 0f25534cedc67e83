"""Plots of the frontier, which shows accuracy against accuracy on the hard subset as the debiasing strength grows."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from nli_dist.evaluation.scores import SetScores
from nli_dist.reports.figures import COLOURS, with_minimum_span

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))

FRONTIER_NOTE = (
    "Each curve is one rule, from strength 0 to 1. Up and to the right is better, and models are comparable only at equal "
    "accuracy. A star marks the strength that the model uses."
)


def has_frontier(scores: SetScores) -> bool:
    return scores.hard_accuracy is not None and bool(scores.frontier)


def draw_frontier(figure: Figure, models: Mapping[Any, SetScores]) -> None:
    """Draw a curve for each rule of each model. `models` maps each model's name to its scores on one set."""
    axes = figure.subplots()
    for number, (name, scores) in enumerate(models.items()):
        colour, prefix = COLOURS[number % len(COLOURS)], f"{name}: " if len(models) > 1 else ""
        rules = {rule: curve for rule, curve in scores.frontier.items() if rule != "none"}
        for index, (rule, curve) in enumerate(rules.items()):
            x, y = ([100 * getattr(point, key) for point in curve] for key in ("accuracy", "hard_accuracy"))
            dashes = ":" if rule == "expert" else _DASHES[index % len(_DASHES)]
            axes.plot(x, y, linestyle=dashes, color=colour, linewidth=1.4, label=f"{prefix}{rule}")
        chosen = 100 * scores.accuracy, 100 * (scores.hard_accuracy or 0)
        axes.scatter(*chosen, marker="*", s=170, color=colour, edgecolors="white", zorder=3, label=f"{prefix}as chosen")
    axes.set(xlabel="accuracy (%)", ylabel="accuracy on the hard subset (%)")
    axes.set(xlim=with_minimum_span(axes.get_xlim()), ylim=with_minimum_span(axes.get_ylim()))
    figure.legend(loc="outside right upper", handlelength=3)
