"""The plots of a search, from the entries of `trials.json`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from nli_dist.config.search import Dimension, TuneSection
from nli_dist.reports.figures import BLUE, GREY, ORANGE, new_figure, to_png
from nli_dist.reports.frontier import leave_room
from nli_dist.reports.point_labels import PointLabel, label_points

Entry = Mapping[str, Any]
_COLUMNS = 3


def parameter_plot(trials: Sequence[Entry], best: int, settings: TuneSection) -> bytes:
    """Return a PNG image that plots the score against each parameter."""
    columns = 2 if len(settings.space) == 4 else min(len(settings.space), _COLUMNS)
    rows = math.ceil(len(settings.space) / columns)
    with new_figure(3.2 * columns + 1, 2.8 * rows + 0.5) as figure:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
        for axes, (key, dimension) in zip(panels.flat, settings.space.items(), strict=False):
            _scatter(axes, trials, best, _position(axes, key, dimension), lambda trial: 100 * trial["score"])
            axes.set_xlabel(key)
        for axes in panels.flat[len(settings.space) :]:
            axes.remove()
        for axes in panels[:, 0]:
            axes.set_ylabel(f"validation {settings.objective} (%)")
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        return to_png(figure)


def tradeoff_plot(trials: Sequence[Entry], best: int) -> bytes:
    """Return a PNG image that plots each trial's accuracy against its accuracy on the hard subset."""
    shown = [trial for trial in trials if trial["hard_accuracy"] is not None]
    with new_figure(6, 4.2) as figure:
        axes = figure.subplots()
        _scatter(axes, shown, best, lambda trial: 100 * trial["accuracy"], lambda trial: 100 * trial["hard_accuracy"])
        axes.set(xlabel="validation accuracy (%)", ylabel="accuracy on its hard subset (%)")
        leave_room(axes)
        figure.legend(loc="outside upper center", ncols=3)
        labels = [
            PointLabel(100 * t["accuracy"], 100 * t["hard_accuracy"], str(t["number"]), is_chosen=t["number"] == best)
            for t in shown
        ]
        label_points({axes: labels})
        return to_png(figure)


def _position(axes: Axes, key: str, dimension: Dimension) -> Callable[[Entry], float]:
    """Set up the x axis for a parameter, and return a function that gives a trial's position on it."""
    if listed := dimension.choice or dimension.grid:
        axes.set_xticks(range(len(listed)), [str(value)[-24:] for value in listed])
        axes.set_xlim(-0.5, len(listed) - 0.5)
        return lambda trial: listed.index(trial["params"][key])
    if dimension.loguniform:
        axes.set_xscale("log")
        low, high = dimension.loguniform
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low <= 200 else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return lambda trial: trial["params"][key]


def _scatter(
    axes: Axes, trials: Sequence[Entry], best: int, x: Callable[[Entry], float], y: Callable[[Entry], float]
) -> None:
    others = [trial for trial in trials if trial["number"] != best]
    kinds: list[tuple[str, list[Entry], dict[str, Any]]] = [
        ("stopped early", [t for t in others if t["status"] == "stopped"], {"facecolors": "none", "edgecolors": GREY}),
        ("finished", [t for t in others if t["status"] == "finished"], {"color": BLUE}),
        ("best", [t for t in trials if t["number"] == best], {"color": ORANGE, "marker": "*", "s": 150}),
    ]
    for label, members, style in kinds:
        axes.scatter([x(trial) for trial in members], [y(trial) for trial in members], label=label, **style)
