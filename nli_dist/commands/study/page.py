"""The results of a study as Markdown, as CSV, and as an HTML page with plots."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nli_dist.config.schema import VALIDATION
from nli_dist.reports.figures import BLUE, COLOURS, GREY, ORANGE, new_figure, percent_limits, to_png
from nli_dist.reports.frontier import leave_room, mark_strengths
from nli_dist.reports.page import Heading, Page, Plot
from nli_dist.reports.point_labels import PointLabel, label_points
from nli_dist.reports.suites import FLOOR_TITLES
from nli_dist.reports.text import Table, debias_text, difference_text, percent

Study = Mapping[str, Any]
"""This is the content of `study.json`."""

_COLUMNS = ("variant", "score", "seeds", "mean", "deviation", "difference", "interval_low", "interval_high")
_MARKERS = "osD^vP<>Xph"
_MAX_SHOWN_LOSS = 3
"""Curves stop this many points below the least accurate variant. Their far ends would push the markers together."""
_SUITE_NOTE = (
    "A suite's sets are scored by entailed-or-not balanced accuracy, and its mean gives each set the same weight. Its floors "
    "are the scores of rules that understand nothing, which a useful model must beat."
)


def _floors(study: Study) -> dict[str, dict[str, float]]:
    """Return each floor by its title, with its score in each column that belongs to a suite."""
    floors = study.get("floors", {})
    titles = FLOOR_TITLES if floors else {}
    return {f"floor: {title}": {column: each[key] for column, each in floors.items()} for key, title in titles.items()}


def _wide_table(study: Study) -> Table:
    rows = []
    for name, variant in study["variants"].items():
        rows.append([name])
        for column in study["columns"]:
            summary = variant["scores"].get(column, {})
            spread = "" if summary.get("deviation") is None else f" ± {percent(summary['deviation'])}"
            difference = difference_text(summary.get("difference"), summary.get("interval"))
            rows[-1] += [percent(summary.get("mean")) + spread, difference]
    for title, floors in _floors(study).items():
        rows.append([title, *(cell for column in study["columns"] for cell in (percent(floors.get(column)), ""))])
    return Table(["variant", *(title for column in study["columns"] for title in (column, "difference"))], rows)


def narrow_table(study: Study) -> Table:
    """Return the table with each difference under its score, so that several sets fit across a page or a terminal."""
    rows = [
        [name, *(f"{score}\n{difference}".strip() for score, difference in zip(cells[::2], cells[1::2], strict=True))]
        for name, *cells in _wide_table(study).rows
    ]
    return Table(["variant", *study["columns"]], rows)


def _note(study: Study) -> str:
    if len(study["seeds"]) == 1:
        return f"Scores are in percent. With one seed, there is no interval. Differences are from {study['baseline']}, in points."
    return (
        f"Scores are in percent, as the mean ± the standard deviation over seeds {', '.join(map(str, study['seeds']))}. "
        f"Differences are from {study['baseline']}, in points, paired by seed, with 95% t-intervals."
    )


def study_markdown(study: Study) -> bytes:
    table = _wide_table(study)
    rule = ["---" if number < table.text_columns else "---:" for number in range(len(table.header))]
    escaped = [
        [re.sub(r"([\\|<>*`\[])", r"\\\1", " ".join(cell.split())) for cell in row]
        for row in (table.header, *table.rows)
    ]
    lines = [f"| {' | '.join(row)} |" for row in (escaped[0], rule, *escaped[1:])]
    return "\n".join([*lines, "", _note(study), ""]).encode()


def study_records(study: Study) -> Iterator[dict[str, Any]]:
    """Yield a row for each score of each variant and of each floor. The scores are fractions."""
    rows = []
    for name, variant in study["variants"].items():
        for column, summary in variant["scores"].items():
            figures = len(summary["scores"]), summary["mean"], summary["deviation"], summary.get("difference")
            rows.append([name, column, *figures, *(summary.get("interval") or [None, None])])
    for title, floors in _floors(study).items():
        rows += [[title, column, None, score, *[None] * 4] for column, score in floors.items()]
    return (dict(zip(_COLUMNS, row, strict=True)) for row in rows)


def study_csv(study: Study) -> bytes:
    """Return the rows as CSV. Names start with a word character, so a spreadsheet reads no cell as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *(record.values() for record in study_records(study))])
    return text.getvalue().encode()


def study_frontier_png(study: Study) -> bytes:
    with _frontier(study) as figure:
        return to_png(figure)


def study_page(title: str, study: Study) -> Page:
    with _frontier(study) as figure:
        frontier = Plot.of(figure, "Ordinary accuracy against accuracy on the harder sets")
    chosen = [[name, *map(debias_text, variant["debias"])] for name, variant in study["variants"].items()]
    header = ["variant", *(f"seed {seed}" for seed in study["seeds"])]
    return Page(
        f"Study: {title}",
        [
            _note(study),
            narrow_table(study),
            *([_SUITE_NOTE] if study.get("floors") else []),
            "A dot is one run, and the dashed line is the baseline's mean."
            + (" The dotted line is the higher floor." if study.get("floors") else ""),
            _runs_plot(study),
            Heading("The frontier", unfolded=True),
            "A curve follows a variant's debiasing rule as its strength grows, and a marker is where the variant stands. "
            "Both are means over the seeds, and the numbers are strengths. Up and to the right is better, and variants are "
            "comparable only at equal ordinary accuracy.",
            frontier,
            Heading("Each run's debiasing"),
            Table(header, chosen, len(header)),
        ],
    )


@contextmanager
def _frontier(study: Study) -> Iterator[Figure]:
    """Yield the frontier's figure. The x axis is the first test set, and each panel has a harder set on its y axis."""
    variants = {name: variant["frontier"] for name, variant in study["variants"].items()}
    sets = [name for name in next(iter(variants.values())) if all(name in curves for curves in variants.values())]
    first, *others = [name for name in sets if name != VALIDATION] or sets
    panels = [(first, "hard_accuracy"), *((name, "accuracy") for name in others)]
    across = min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    lowest = min(100 * curves[first]["chosen"]["accuracy"] for curves in variants.values()) - _MAX_SHOWN_LOSS
    labels: dict[Axes, list[PointLabel]] = {}
    drawn = sum(len(curves[first]["curve"]) > 1 for curves in variants.values())
    with new_figure(4.2 * across + 1.6, max(3.5 * down, 0.22 * len(variants))) as figure:
        for position, (name, score) in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, position)
            labels[axes] = []
            for number, curves in enumerate(variants.values()):
                colour, marker = COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]
                x, y = _percentages(curves[first], "accuracy"), _percentages(curves[name], score)
                shown = np.flatnonzero(x[1:] >= lowest) + 1
                axes.plot(x[shown], y[shown], color=colour, linewidth=1.2)
                axes.plot(x[0], y[0], color=colour, marker=marker, ms=8, mfc="none", mew=1.8, zorder=3)
                chosen, *strengths = (point["strength"] for point in (curves[name]["chosen"], *curves[name]["curve"]))
                if len(strengths) > 1:
                    labels[axes].append(PointLabel(x[0], y[0], f"{round(chosen, 2):g}", colour, is_chosen=True))
                    labels[axes] += mark_strengths(
                        axes, [strengths[at - 1] for at in shown], x[shown], y[shown], colour, drawn
                    )
            subset = f"{name}'s hard subset" if score == "hard_accuracy" else name
            axes.set(xlabel=f"accuracy on {first} (%)", ylabel=f"accuracy on {subset} (%)")
            leave_room(axes)
        figure.legend(figure.axes[0].lines[1::2], list(variants), loc="outside right upper")
        label_points(labels)
        yield figure


def _percentages(frontier: Mapping[str, Any], score: str) -> np.ndarray:
    """Return a score at the chosen strength, followed by the score at each point of the curve."""
    return 100 * np.array([point[score] for point in (frontier["chosen"], *frontier["curve"])], float)


def _runs_plot(study: Study) -> Plot:
    names, columns = list(study["variants"]), study["columns"]
    across = min(len(columns), 4)
    down = math.ceil(len(columns) / across)
    with new_figure(2.1 * across + 1.6, down * (0.26 * len(names) + 0.9)) as figure:
        panels = figure.subplots(down, across, sharey=True, squeeze=False)
        for axes, column in zip(panels.flat, columns, strict=False):
            for row, name in enumerate(names):
                if summary := study["variants"][name]["scores"].get(column):
                    scores = 100 * np.array(summary["scores"])
                    axes.scatter(scores, [row] * len(scores), color=BLUE, s=18, alpha=0.7)
                    if name == study["baseline"]:
                        axes.axvline(100 * summary["mean"], color=GREY, linewidth=1, linestyle="--")
            if floors := study.get("floors", {}).get(column):
                axes.axvline(100 * max(floors.values()), color=ORANGE, linewidth=1.4, linestyle=":")
            title = "\n".join(textwrap.wrap(column.replace(".", ". "), 24)).replace(". ", ".")
            axes.set(xlabel=f"{title} (%)", yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
            axes.set_xlim(percent_limits(axes.get_xlim()))
        for axes in panels.flat[len(columns) :]:
            axes.remove()
        return Plot.of(figure, "Each run's score")
