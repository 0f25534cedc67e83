"""A study's table as Markdown, CSV and a page, and its frontier plot."""

import csv
import io
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from matplotlib.figure import Figure

from nli_dist.evaluation.debias import Debias
from nli_dist.reports.figures import BLUE, GREY, new_figure, to_png, widened
from nli_dist.reports.frontier import draw_study_frontier, study_panels
from nli_dist.reports.page import Heading, Page, Plot
from nli_dist.reports.text import Grid, debias_text, narrow_study_grid, study_grid

Study = Mapping[str, Any]


def _note(study: Study) -> str:
    if len(study["seeds"]) == 1:
        return f"Percent, on one seed, so with no interval. Differences are from {study['baseline']}, in points."
    return (
        f"Percent, as the mean ± the deviation over seeds {', '.join(map(str, study['seeds']))}. Differences are from "
        f"{study['baseline']}, in points, paired by seed, with 95% t-intervals."
    )


def study_markdown(study: Study) -> bytes:
    grid = study_grid(study)
    rule = ["---" if number < grid.text_columns else "---:" for number in range(len(grid.header))]
    escaped = [
        [re.sub(r"([\\|<>*`\[])", r"\\\1", " ".join(cell.split())) for cell in row] for row in (grid.header, *grid.rows)
    ]
    return "\n".join(
        [*(f"| {' | '.join(row)} |" for row in (escaped[0], rule, *escaped[1:])), "", _note(study), ""]
    ).encode()


def study_csv(study: Study) -> bytes:
    """Fractions. Names of variants and sets begin with a letter or digit, so no cell is a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["variant", "score", "seeds", "mean", "deviation", "difference", "interval_low", "interval_high"])
    for variant, own in study["variants"].items():
        for column, found in own["scores"].items():
            interval = found.get("interval") or [None, None]
            writer.writerow(
                [
                    variant,
                    column,
                    len(found["scores"]),
                    found["mean"],
                    found["deviation"],
                    found.get("difference"),
                    *interval,
                ]
            )
    return text.getvalue().encode()


def study_frontier_png(study: Study) -> bytes:
    with _frontier(study) as figure:
        return to_png(figure)


def study_page(title: str, study: Study) -> Page:
    with _frontier(study) as figure:
        frontier = Plot.of(figure, "Ordinary accuracy against accuracy on the harder sets")
    chosen = [
        [name, *(debias_text(Debias(**each)) for each in own["debias"])] for name, own in study["variants"].items()
    ]
    header = ["variant", *(f"seed {seed}" for seed in study["seeds"])]
    return Page(
        f"Study: {title}",
        [
            _note(study),
            narrow_study_grid(study),
            "A dot is one run, and the line is the baseline's mean.",
            _runs_plot(study),
            Heading("The frontier"),
            "A curve follows a variant's debiasing rule as its strength grows, and a marker is where the variant stands. "
            "Both are means over the seeds. Up and to the right is better, and variants are comparable only at equal "
            "ordinary accuracy.",
            frontier,
            Heading("Each run's debiasing"),
            Grid(header, chosen, len(header)),
        ],
    )


@contextmanager
def _frontier(study: Study) -> Iterator[Figure]:
    variants = {name: own["frontier"] for name, own in study["variants"].items()}
    panels = len(study_panels(variants)[1])
    across = min(panels, 2)
    with new_figure(3.9 * across + 1.6, max(3.2 * -(-panels // across), 0.22 * len(variants))) as figure:
        draw_study_frontier(figure, variants, across)
        yield figure


def _runs_plot(study: Study) -> Plot:
    names, columns = list(study["variants"]), study["columns"]
    across = min(len(columns), 4)
    down = -(-len(columns) // across)
    with new_figure(2.1 * across + 1.6, down * (0.26 * len(names) + 0.9)) as figure:
        panels = figure.subplots(down, across, sharey=True, squeeze=False)
        for axes, column in zip(panels.flat, columns, strict=False):
            for row, name in enumerate(names):
                if found := study["variants"][name]["scores"].get(column):
                    axes.scatter(
                        [100 * score for score in found["scores"]],
                        [row] * len(found["scores"]),
                        color=BLUE,
                        s=18,
                        alpha=0.7,
                    )
                    if name == study["baseline"]:
                        axes.axvline(100 * found["mean"], color=GREY, linewidth=1, linestyle="--")
            title = "\n".join(textwrap.wrap(column.replace(".", ". "), 24)).replace(". ", ".")
            axes.set(xlabel=f"{title} (%)", yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
            axes.set_xlim(widened(axes.get_xlim()))
        for axes in panels.flat[len(columns) :]:
            axes.remove()
        return Plot.of(figure, "Each run's score")
