"""The frontier: ordinary against hard accuracy, as the debiasing strength grows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nli_dist.config.schema import VALIDATION
from nli_dist.evaluation.scores import SetScores
from nli_dist.reports.figures import COLOURS, widened

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_MARKERS = "osD^vP<>Xph"
_SHOWN_LOSS = 3  # in points below the least accurate variant; the curves' far ends would crowd the markers together
FRONTIER_NOTE = (
    "Each curve is one rule, from strength 0 to 1. Up and to the right is better, and models are comparable only at equal "
    "accuracy. A star marks the strength that the model uses."
)


def has_frontier(scores: SetScores) -> bool:
    return scores.hard_accuracy is not None and bool(scores.frontier)


def draw_frontier(figure: Figure, models: Mapping[Any, SetScores]) -> None:
    """`models` maps each model's name to its scores on one set."""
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
    axes.set(xlim=widened(axes.get_xlim()), ylim=widened(axes.get_ylim()))
    figure.legend(loc="outside right upper", handlelength=3)


def study_panels(variants: Mapping[str, Mapping[str, Any]]) -> tuple[str, list[tuple[str, str]]]:
    """The set along the x axis, which is the first test set, and each panel's set and score."""
    sets = [name for name in next(iter(variants.values())) if all(name in own for own in variants.values())]
    first, *others = [name for name in sets if name != VALIDATION] or sets
    return first, [(first, "hard_accuracy"), *((name, "accuracy") for name in others)]


def draw_study_frontier(figure: Figure, variants: Mapping[str, Mapping[str, Any]], across: int) -> None:
    """`variants` maps each variant's name to its mean frontier on each set."""
    ordinary, panels = study_panels(variants)
    floor = min(100 * own[ordinary]["chosen"]["accuracy"] for own in variants.values()) - _SHOWN_LOSS
    for place, (name, score) in enumerate(panels, 1):
        axes = figure.add_subplot(-(-len(panels) // across), across, place)
        for number, (variant, own) in enumerate(variants.items()):
            colour = COLOURS[number % len(COLOURS)]
            x, y = (
                100 * np.array([point[key] for point in (own[where]["chosen"], *own[where]["curve"])], float)
                for where, key in ((ordinary, "accuracy"), (name, score))
            )
            shown = np.flatnonzero(x[1:] >= floor) + 1
            axes.plot(x[shown], y[shown], color=colour, linewidth=1.2)
            marker = {"marker": _MARKERS[number % len(_MARKERS)], "markerfacecolor": "none", "markeredgewidth": 1.8}
            axes.plot(x[0], y[0], color=colour, markersize=8, zorder=3, label=variant, **marker)  # type: ignore[arg-type]
        subset = f"{name}'s hard subset" if score == "hard_accuracy" else name
        axes.set(xlabel=f"accuracy on {ordinary} (%)", ylabel=f"accuracy on {subset} (%)")
        axes.set(xlim=widened(axes.get_xlim()), ylim=widened(axes.get_ylim()))
    figure.legend(figure.axes[0].lines[1::2], list(variants), loc="outside right upper")
