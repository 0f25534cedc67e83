"""The frontier: ordinary against hard accuracy, as the debiasing strength grows."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from nli_dist.reports.figures import COLOURS

_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
FRONTIER_NOTE = (
    "Each curve is one rule, from strength 0 to 1. Up and to the right is better, and models are comparable only at equal "
    "accuracy. A star marks the strength that the model uses."
)


def has_frontier(scores: Mapping[str, Any]) -> bool:
    return bool(scores.get("hard", {}).get("n"))


def draw_frontier(figure: Figure, models: Mapping[str, Mapping[str, Any]]) -> None:
    """`models` maps each model's name to its scores on one set."""
    axes = figure.subplots()
    for number, (name, scores) in enumerate(models.items()):
        colour, prefix = COLOURS[number % len(COLOURS)], f"{name}: " if len(models) > 1 else ""
        rules = {rule: curve for rule, curve in scores["frontier"].items() if rule != "none"}
        for index, (rule, curve) in enumerate(rules.items()):
            x, y = ([100 * point[key] for point in curve] for key in ("accuracy", "hard_accuracy"))
            dashes = ":" if rule == "expert" else _DASHES[index % len(_DASHES)]
            axes.plot(x, y, linestyle=dashes, color=colour, linewidth=1.4, label=f"{prefix}{rule}")
        chosen = 100 * scores["accuracy"], 100 * scores["hard"]["accuracy"]
        axes.scatter(*chosen, marker="*", s=170, color=colour, edgecolors="white", zorder=3, label=f"{prefix}as chosen")
    axes.set(xlabel="accuracy (%)", ylabel="accuracy on the hard subset (%)")
    figure.legend(loc="outside right upper", handlelength=3)
