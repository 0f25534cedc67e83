"""A curation in plain sentences, and its page."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nli_dist.plurals import counted
from nli_dist.reports.figures import BLUE, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, column_titles, curation_grid, percent

if TYPE_CHECKING:
    from nli_dist.commands.curate.doubt import Doubts

Curation = Mapping[str, Any]
_KINDS = {
    "doubted": ("The most doubted labels", "A doubted row may be mislabelled, or only hard. Read before you relabel."),
    "conflict": ("Pairs with conflicting labels", "At most one of a pair's labels can be right."),
    "leak": ("Rows that are in another set", "A model that trains on them is tested on what it has seen."),
    "repeat": ("Repeats", "Each has the pair and label of an earlier row, whose id is in rows.jsonl."),
    "shortcut": ("The rows that a shortcut answers best", "A model of the hypothesis alone is surest of these."),
}
_DROPPED = {
    "leak": ("leak", None),
    "repeat": ("repeat", None),
    "conflict": ("conflicting row", None),
    "doubted": ("doubted row", None),
    "z-filter": ("row by z-filtering", "rows by z-filtering"),
}
_MAPPED_ROWS = 200_000


def findings(result: Curation) -> list[str]:
    flagged, against = result["flagged"], " or ".join(map(str, result["against"]))
    facts = [
        f"{counted(flagged['repeat'], 'repeats', 'repeat')} an earlier row",
        f"{counted(flagged['conflict'], 'has', 'have')} a pair that also stands with another label",
        *[f"{counted(flagged['leak'], 'is', 'are')} in {against} too"] * bool(against),
    ]
    found = [f"Of {counted(result['n'], 'labelled row')}, {', '.join(facts[:-1])}, and {facts[-1]}."]
    if "doubted" in flagged:
        found.append(
            f"The run's model gives the label of {counted(flagged['doubted'], 'row')} a probability under 10%."
        )
    if unreadable := result.get("unreadable"):
        found.append(
            f"It does not judge {counted(unreadable, 'row')} in whose premise or hypothesis its tokenizer knows no word."
        )
    dropped = [
        f"{counted(own['n'], *_DROPPED[reason])} ({own['share']:.1%})"
        for reason, own in result["dropped"].items()
        if own["n"]
    ]
    found.append(f"Dropped: {', '.join(dropped)}. Kept: {result['kept']:,}." if dropped else "No row is dropped.")
    if others := result["skipped"] + result["bad_rows"]:
        found.append(
            f"{counted(others, 'unlabelled or bad row stays', 'unlabelled or bad rows stay')} in the clean file, unmarked."
        )
    return found


def curation_page(title: str, result: Curation, doubts: "Doubts | None") -> Page:
    blocks: list[Block] = [*result["findings"], Heading("The audit, before and after"), curation_grid(result)]
    blocks += (
        _data_map(doubts) if doubts else ["With --run, this page also has the most doubted labels and the data map."]
    )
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
        blocks.append(Grid([*texts.values(), "dropped", *numbers.values()], cells, len(texts) + 1))
    return Page(f"Curation of {title}", blocks)


def _data_map(doubts: "Doubts") -> Iterator[Block]:
    yield Heading("The data map")
    every = len(doubts.doubt) // _MAPPED_ROWS + 1
    confidence, variability = doubts.confidence[::every], doubts.variability[::every]
    met = ~np.isnan(confidence)
    if met.any():
        yield (
            "Each row stands by the probability that the model gave its label, in every training pass and once more at "
            "the end. Easy rows are at the top left and ambiguous ones at the right. Wrong labels gather at the bottom left."
        )
    else:
        yield "There is no map, since the model has no record of training on these rows. Name a run's folder that has."
    with new_figure(9.5 if met.any() else 5, 3.8) as figure:
        *map_axes, doubt_axes = figure.subplots(1, 1 + met.any(), squeeze=False)[0]
        for axes in map_axes:
            extent = (0, max(0.3, variability[met].max()), 0, 1)
            cells = axes.hexbin(variability[met], confidence[met], gridsize=32, extent=extent, mincnt=1, bins="log")
            scale = figure.colorbar(
                cells, ax=axes, format="{x:,.0f}", label="rows" if every == 1 else f"rows, of one in {every}"
            )
            scale.minorticks_off()
            axes.set(xlabel="variability (deviation)", ylabel="confidence (mean)")
        doubt_axes.stairs(*np.histogram(doubts.doubt, 25, (0, 1)), fill=True, color=BLUE)
        doubt_axes.set(xlabel="doubt about the label", ylabel="rows")
        yield Plot.of(figure, "The data map, and the rows by their doubt")
