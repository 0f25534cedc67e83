"""A suite's part of an HTML page: its table and its plot."""

from collections.abc import Hashable, Mapping
from itertools import cycle
from typing import Any

import numpy as np

from nli_dist.evaluation.scores import SuiteScores, SuiteSetScores
from nli_dist.reports.figures import COLOURS, GREY, new_figure, percent_limits
from nli_dist.reports.page import Block, Heading, Plot
from nli_dist.reports.suites import FLOOR_TITLES, suite_table

_METHOD = (
    "Each set is scored as entailed or not. Its balanced accuracy is the mean of the accuracies on those two kinds of "
    "row, and every set has the same weight in the suite's mean. The word overlap floor calls a pair entailed if enough "
    "of the hypothesis's content words are in the premise, with a threshold that is fitted on the set's other groups."
)
_MAX_NAME_LENGTH = 32


def suite_blocks(name: Hashable, models: Mapping[Any, SuiteScores]) -> list[Block]:
    return [Heading(f"Suite {name}", unfolded=True), _METHOD, suite_table(name, models), _plot(name, models)]


def _parts(suite: SuiteScores) -> list[SuiteScores | SuiteSetScores]:
    return [*suite.sets.values(), suite]


def _plot(name: Hashable, models: Mapping[Any, SuiteScores]) -> Plot:
    """Draw each model's score and interval on each set, beside the floors."""
    first = next(iter(models.values()))
    places, offsets = np.arange(len(first.sets) + 1), np.linspace(-0.4, 0.4, len(models) + 2)[1:-1]
    with new_figure(8, 0.9 + len(places) * (0.2 + 0.1 * len(models))) as figure:
        axes, marks = figure.subplots(), list[Any]()
        for suite, offset, colour in zip(models.values(), offsets, cycle(COLOURS)):
            low, high = 100 * np.array([each.interval for each in _parts(suite)]).T
            axes.hlines(places + offset, low, high, color=colour, linewidth=1.2)
            scores = [100 * each.balanced_accuracy for each in _parts(suite)]
            marks += axes.plot(scores, places + offset, "o", color=colour, ms=5)
        marks.append(axes.axvline(100 * first.floors.commonest, color=GREY, linewidth=1, linestyle="--"))
        marks += axes.plot([100 * each.floors.overlap for each in _parts(first)], places, "x", color="#444444")
        axes.set_yticks(places, [*(key[:_MAX_NAME_LENGTH] for key in first.sets), "mean"])
        axes.get_yticklabels()[-1].set_fontweight("bold")
        axes.set(xlabel="balanced accuracy (%), with 95% intervals", ylim=(len(places) - 0.5, -0.5))
        axes.set_xlim(percent_limits(axes.get_xlim()))
        names = [str(model)[-_MAX_NAME_LENGTH:] for model in models]
        figure.legend(marks, [*names, *FLOOR_TITLES.values()], loc="outside right upper")
        return Plot.of(figure, f"Balanced accuracy on each set of the suite {name}")
