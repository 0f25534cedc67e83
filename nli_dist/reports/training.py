"""The part of a run's page that shows how training went: its loss, and its validation scores."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nli_dist.reports.figures import COLOURS, GREY, new_figure, percent_limits
from nli_dist.reports.page import Block, Heading, Plot

Records = Sequence[Mapping[str, Any]]

_MAX_POINTS = 300
_MAX_MARKED_POINTS = 30
_SCORES = {"accuracy": "accuracy", "hard_accuracy": "hard subset", "suite": "validation suite"}


def training_blocks(history: Records, evaluations: Records, saved_steps: Sequence[int]) -> list[Block]:
    """Return the section for the lines of `history.jsonl` and `evaluations.jsonl`. It is empty if no step was logged.

    `saved_steps` are the steps whose weights the saved model has, or is the mean of.
    """
    if not history:
        return []
    terms = dict.fromkeys(key for record in history for key in record if key.endswith("_loss"))
    has_scores, per_point = len(evaluations) > 1, -(-len(history) // _MAX_POINTS)
    with new_figure(9.5 if has_scores else 6, 3.2) as figure:
        loss, *others = panels = figure.subplots(1, 2 if has_scores else 1, squeeze=False)[0]
        _draw_curves(loss, history, {key: key.replace("_", " ").strip() for key in ("loss", *terms)}, 1, per_point)
        loss.set_ylabel("training loss")
        for axes in others:
            _draw_curves(axes, evaluations, _SCORES, 100, 1)
            axes.set(ylabel="validation score (%)", ylim=percent_limits(axes.get_ylim()))
        for axes in panels:
            for step in saved_steps:
                axes.axvline(step, color=GREY, linewidth=1, linestyle="--")
        plot = Plot.of(figure, "The training loss and the validation scores" if has_scores else "The training loss")
    sentences = [f"Each point of the loss is the mean of {per_point} logged steps."] if per_point > 1 else []
    sentences += ["The validation scores are without debiasing."] if has_scores else []
    if len(saved_steps) > 1:
        sentences.append("The saved model is the mean of the weights at the dashed lines.")
    else:
        sentences.append("The saved model is from the step at the dashed line.")
    return [Heading("Training", unfolded=True), " ".join(sentences), plot]


def _draw_curves(axes: Axes, records: Records, titles: Mapping[str, str], factor: float, per_point: int) -> None:
    """Draw each key of `titles` that has a value against the step, as the means of `per_point` records at a time."""
    for (key, title), colour in zip(titles.items(), cycle(COLOURS)):
        points = np.array([(record["step"], record.get(key)) for record in records], float)
        points = points[np.isfinite(points[:, 1])]
        if len(points):
            parts = np.split(points, range(per_point, len(points), per_point))
            steps, values = np.array([part.mean(0) for part in parts]).T
            marker = "o" if len(steps) <= _MAX_MARKED_POINTS else ""
            axes.plot(steps, factor * values, color=colour, linewidth=1.2, marker=marker, markersize=3, label=title)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=(1, 2, 5, 10)))
    if len(axes.lines) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
