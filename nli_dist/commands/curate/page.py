"""The HTML page of `curate`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nli_dist.commands.curate.findings import before_and_after_table
from nli_dist.reports.figures import BLUE, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Table, column_titles, percent
from nli_dist.wording import argument

if TYPE_CHECKING:
    from nli_dist.commands.curate.doubt import Doubts

_KINDS = {
    "doubted": ("The most doubted labels", "A doubted row may be mislabelled, or only hard. Read before you relabel."),
    "conflict": ("Pairs with conflicting labels", "At most one of a pair's labels can be right."),
    "leak": ("Rows that are in another set", "A model that trains on them is tested on what it has seen."),
    "repeat": ("Repeats", "Each has the pair and label of an earlier row, whose id is its mark `duplicate_of`."),
    "shortcut": (
        "The rows that a shortcut answers best",
        "A model of the hypothesis alone is most confident about these.",
    ),
}
_MAX_PLOTTED_ROWS = 200_000


def curation_page(title: str, result: Mapping[str, Any], doubts: "Doubts | None") -> Page:
    blocks: list[Block] = [
        *result["findings"],
        Heading("The audit, before and after", unfolded=True),
        before_and_after_table(result),
    ]
    without_run = f"With {argument('--run')}, this page also has the most doubted labels and the data map."
    blocks += _data_map(doubts) if doubts else [without_run]
    titles = column_titles(result["before"]["columns"])
    for kind, rows in result["examples"].items():
        texts = {key: titles[key] for key in ("id", "premise", "hypothesis", "label")}
        texts |= {"suggested_label": "suggested"} if doubts else {}
        numbers = {"shortcut": "shortcut %"} | ({"label_doubt": "doubt %"} if doubts else {})
        cells = [
            [
                *("" if row[key] is None else str(row[key]) for key in texts),
                "yes" if row["dropped"] else "",
                *(percent(row[key]) for key in numbers),
            ]
            for row in rows
        ]
        blocks += [Heading(_KINDS[kind][0]), _KINDS[kind][1]]
        blocks.append(Table([*texts.values(), "dropped", *numbers.values()], cells, len(texts) + 1))
    return Page(f"Curation of {title}", blocks)


def _data_map(doubts: "Doubts") -> Iterator[Block]:
    yield Heading("The data map", unfolded=True)
    stride = len(doubts.doubt) // _MAX_PLOTTED_ROWS + 1
    confidence, variability = doubts.confidence[::stride], doubts.variability[::stride]
    trained = ~np.isnan(confidence)
    if trained.any():
        yield (
            "The map shows the probability that the model gave each row's label, over the training passes and at the end. "
            "Easy rows are at the top left, ambiguous ones at the right, and wrong labels at the bottom left."
        )
    else:
        yield (
            "There is no map, since the model has no record of training on these rows. "
            f"Pass a run's folder as {argument('--run')}."
        )
    with new_figure(9.5 if trained.any() else 5, 3.8) as figure:
        *map_axes, doubt_axes = figure.subplots(1, 2 if trained.any() else 1, squeeze=False)[0]
        for axes in map_axes:
            extent = (0, max(0.3, variability[trained].max()), 0, 1)
            cells = axes.hexbin(
                variability[trained], confidence[trained], gridsize=32, extent=extent, mincnt=1, bins="log"
            )
            scale = figure.colorbar(
                cells, ax=axes, format="{x:,.0f}", label="rows" if stride == 1 else f"rows, of one in {stride}"
            )
            scale.minorticks_off()
            axes.set(xlabel="variability (deviation)", ylabel="confidence (mean)")
        doubt_axes.stairs(*np.histogram(doubts.doubt, 25, (0, 1)), fill=True, color=BLUE)
        doubt_axes.set(xlabel="doubt about the label", ylabel="rows")
        yield Plot.of(figure, "The data map, and the rows by their doubt")
