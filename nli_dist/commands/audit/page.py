"""An audit's page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nli_dist.commands.audit.findings import Audit, checked_artifacts, repetition
from nli_dist.evaluation.one_text import TEXTS
from nli_dist.plurals import counted
from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, audit_slice_grids, column_titles, p_text, percent


def audit_page(title: str, audit: Audit) -> Page:
    balance = [[name, f"{own['n']:,}", percent(own["share"])] for name, own in audit["labels"].items()]
    blocks: list[Block] = [*audit["findings"], Heading("Labels")]
    blocks += [
        f"{counted(audit['n'], 'labelled row')}, and {audit['skipped']:,} with no label.",
        Grid([column_titles(audit["columns"])["label"], "rows", "%"], balance),
    ]
    blocks += [*_groups(audit), *_one_text(audit), *_words(audit), *_artifacts(audit)]
    for grid in audit_slice_grids(audit):
        blocks += [Heading(f"By {grid.header[0]}"), grid]
    return Page(f"Audit of {title}", [*blocks, *_repeats(audit), Heading("What to do next"), *audit["next"]])


def _examples(audit: Audit, rows: Sequence[Mapping[str, str]], *more: str) -> Iterator[Grid]:
    titles = {key: key for key in more} | column_titles(audit["columns"])
    if rows:
        yield Grid(list(titles.values()), [[str(row[key]) for key in titles] for row in rows], len(titles))


def _groups(audit: Audit) -> Iterator[Block]:
    yield Heading("Rows that belong together")
    yield from repetition(audit)
    titles, rows = column_titles(audit["columns"]), []
    for text in ("premise", "hypothesis"):
        distinct, across = (audit["groups"][text][key] for key in ("distinct", "rows_across_groups"))
        rows.append([titles[text], f"{distinct:,}", f"{audit['n'] / distinct:,.1f}", percent(across / audit["n"])])
    yield Grid(["text", "distinct", "rows for each", "% of rows whose text is in another group too"], rows)
    if audit["leakage"]:
        rows = [
            [name, f"{own['of']:,}", *(f"{own[key]:,}" for key in ("n", "shared_premise", "shared_hypothesis"))]
            for name, own in audit["leakage"].items()
        ]
        shared = (f"rows with a shared {what}" for what in ("pair", "premise", "hypothesis"))
        yield Grid(["other set", "rows", *shared], rows)


def _one_text(audit: Audit) -> Iterator[Block]:
    places = {"On held-out groups of this set": audit} | {f"On {name}": own for name, own in audit["leakage"].items()}
    titles = column_titles(audit["columns"])
    if any(own["hypothesis_only"] for own in places.values()):
        yield Heading("One text alone")
        yield (
            "Each model reads the word 1- and 2-grams of one text, and is fitted on this set, or on a sample if it is large. "
            "The lines are 95% intervals "
            "that count groups. A model has found a shortcut if it clearly beats the commonest label of the same rows."
        )
    for place, own in places.items():
        if measured := {f"{titles[text][:30]} only": own[f"{text}_only"] for text in TEXTS if own[f"{text}_only"]}:
            yield from (Heading(place, 3), _one_text_plot(measured), _one_text_grid(measured))


def _one_text_plot(measured: Mapping[str, Mapping[str, Any]]) -> Plot:
    accuracy, floors, bounds = (
        100 * np.array([own[key] for own in measured.values()]) for key in ("accuracy", "majority", "interval")
    )
    with new_figure(6.5, 1.7) as figure:
        axes, rows = figure.subplots(), np.arange(len(measured))
        bars = axes.barh(rows - 0.2, accuracy, 0.4, xerr=np.abs(bounds.T - accuracy), color=BLUE, label="the model")
        axes.bar_label(bars, fmt="%.1f", padding=4)
        axes.bar_label(axes.barh(rows + 0.2, floors, 0.4, color=GREY, label="commonest label"), fmt="%.1f", padding=4)
        axes.set(xlim=(0, 110), xticks=range(0, 101, 20), xlabel="accuracy (%)")
        axes.set_yticks(rows, list(measured))
        axes.invert_yaxis()
        figure.legend(loc="outside right upper")
        return Plot.of(figure, "Accuracy from one text alone")


def _one_text_grid(measured: Mapping[str, Mapping[str, Any]]) -> Grid:
    rows = [
        [
            *(name, f"{own['n']:,}", f"{own['groups']:,}", percent(own["accuracy"])),
            *(
                " to ".join(map(percent, own["interval"])),
                percent(own["majority"]),
                p_text(own["p_value"]),
            ),
        ]
        for name, own in measured.items()
    ]
    return Grid(["model", "rows", "groups", "accuracy %", "95% interval", "commonest label %", "test"], rows)


def _words(audit: Audit) -> Iterator[Block]:
    yield Heading("Give-away words")
    text = column_titles(audit["columns"])["hypothesis"]
    yield (
        f"Words of the {text} by PMI with a label, among those whose tie to it is too strong for chance. "
        "Rows that share a group or a text do not count as separate evidence."
    )
    if not audit["english"]:
        yield "In Korean and in scripts without spaces, characters and pairs of them count as words."
    if not any(audit["words"].values()):
        yield "No word passes that test."
        return
    for label, cues in audit["words"].items():
        rows = [[c["word"], f"{c['pmi']:.2f}", f"{c['count']:,} of {c['total']:,}", f"{c['z']:.1f}"] for c in cues]
        yield from (Heading(label, 3), Grid(["word", "PMI", "rows with the label", "z"], rows) if rows else "None.")
    if audit["word_examples"]:
        yield Heading("Examples", 3)
        yield from _examples(audit, audit["word_examples"], "word")


def _artifacts(audit: Audit) -> Iterator[Block]:
    labels, checked = list(audit["labels"]), checked_artifacts(audit)
    yield Heading("Artifacts")
    rows = [
        [
            name,
            f"{own['n']:,}",
            percent(own["share"]),
            *(percent(own["labels"] and own["labels"][label]) for label in labels),
            own["leans_to"] if own["significant"] else "–",
        ]
        for name, own in checked.items()
    ]
    yield Grid(["artifact", "rows", "% of all", *(f"% {label}" for label in labels), "leans to"], rows)
    yield "Rows that have two artifacts at once:"
    together = audit["co_occurrence"]
    yield Grid(["", *checked], [[name, *(f"{together[name][other]:,}" for other in checked)] for name in checked])


def _repeats(audit: Audit) -> Iterator[Block]:
    yield from (
        Heading("Repeated pairs"),
        "Pairs are compared ignoring letter case, Unicode form, and spaces at their ends.",
    )
    parts = {
        "Rows that repeat an earlier pair": audit["duplicates"],
        "Pairs with conflicting labels": audit["conflicts"],
    }
    parts |= {f"Rows of {name} that are in this set": own for name, own in audit["leakage"].items()}
    for title, own in parts.items():
        yield Heading(f"{title}: {own['n']:,}", 3)
        yield from _examples(audit, own["examples"])
