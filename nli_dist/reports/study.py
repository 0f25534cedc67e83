"""A study's table as Markdown, CSV and a page."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.page import Page, Plot
from nli_dist.reports.text import study_grid

Study = Mapping[str, Any]


def _note(study: Study) -> str:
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


def study_page(title: str, study: Study) -> Page:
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
            axes.set(xlabel=f"{column} (%)", yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        for axes in panels.flat[len(columns) :]:
            axes.remove()
        plot = Plot.of(figure, "Each run's score")
    return Page(
        f"Study {title}",
        [_note(study), study_grid(study), "A dot is one run, and the line is the baseline's mean.", plot],
    )
