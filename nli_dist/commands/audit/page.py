"""The HTML page of an audit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nli_dist.commands.audit.findings import Audit, repetition
from nli_dist.commands.audit.tables import slice_tables
from nli_dist.evaluation.partial_input import TEXTS
from nli_dist.plurals import counted
from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Table, checked_artifacts, column_titles, interval_text, p_text, percent


def audit_page(title: str, audit: Audit) -> Page:
    balance = [[name, f"{label['n']:,}", percent(label["share"])] for name, label in audit["labels"].items()]
    blocks: list[Block] = [*audit["findings"], Heading("Labels", unfolded=True)]
    blocks += [
        f"{counted(audit['n'], 'labelled row')}, and {audit['skipped']:,} with no label.",
        Table([column_titles(audit["columns"])["label"], "rows", "%"], balance),
    ]
    blocks += [*_groups(audit), *_one_text(audit), *_words(audit), *_artifacts(audit)]
    for table in slice_tables(audit):
        blocks += [Heading(f"By {table.header[0]}"), table]
    next_steps = [Heading("What to do next", unfolded=True), *audit["next"]] if "next" in audit else []
    return Page(f"Audit of {title}", [*blocks, *_repeats(audit), *next_steps])


def _examples(audit: Audit, rows: Sequence[Mapping[str, str]], *more: str) -> Iterator[Table]:
    titles = {key: key for key in more} | column_titles(audit["columns"])
    if rows:
        yield Table(list(titles.values()), [[str(row[key]) for key in titles] for row in rows], len(titles))


def _groups(audit: Audit) -> Iterator[Block]:
    yield Heading("Rows that belong together")
    yield from repetition(audit)
    titles, rows = column_titles(audit["columns"]), []
    for text in ("premise", "hypothesis"):
        distinct, across = (audit["groups"][text][key] for key in ("distinct", "rows_across_groups"))
        rows.append([titles[text], f"{distinct:,}", f"{audit['n'] / distinct:,.1f}", percent(across / audit["n"])])
    yield Table(["text", "distinct", "rows for each", "% of rows whose text is in another group too"], rows)
    if audit["leakage"]:
        rows = [
            [name, f"{other['of']:,}", *(f"{other[key]:,}" for key in ("n", "shared_premise", "shared_hypothesis"))]
            for name, other in audit["leakage"].items()
        ]
        shared = (f"rows with a shared {what}" for what in ("pair", "premise", "hypothesis"))
        yield Table(["other set", "rows", *shared], rows)


def _one_text(audit: Audit) -> Iterator[Block]:
    places = {"On held-out groups of this set": audit} | {
        f"On {name}": place_scores for name, place_scores in audit["leakage"].items()
    }
    titles = column_titles(audit["columns"])
    if any(place_scores["hypothesis_only"] for place_scores in places.values()):
        yield Heading("One text alone", unfolded=True)
        yield (
            "Each model reads the word 1- and 2-grams of one text, and is fitted on this set, or on a sample if it is large. "
            "The lines are 95% intervals that count groups. "
            "A model has found a shortcut if it clearly beats the commonest label of the same rows."
        )
    for place, place_scores in places.items():
        if measured := {
            f"{titles[text][:30]} only": place_scores[f"{text}_only"] for text in TEXTS if place_scores[f"{text}_only"]
        }:
            yield from (Heading(place, 3, unfolded=True), _one_text_plot(measured), _one_text_table(measured))


def _one_text_plot(measured: Mapping[str, Mapping[str, Any]]) -> Plot:
    accuracy, majority, bounds = (
        100 * np.array([scores[key] for scores in measured.values()]) for key in ("accuracy", "majority", "interval")
    )
    with new_figure(6.5, 1.7) as figure:
        axes, rows = figure.subplots(), np.arange(len(measured))
        bars = axes.barh(rows - 0.2, accuracy, 0.4, xerr=np.abs(bounds.T - accuracy), color=BLUE, label="the model")
        axes.bar_label(bars, fmt="%.1f", padding=4)
        axes.bar_label(axes.barh(rows + 0.2, majority, 0.4, color=GREY, label="commonest label"), fmt="%.1f", padding=4)
        axes.set(xlim=(0, 110), xticks=range(0, 101, 20), xlabel="accuracy (%)")
        axes.set_yticks(rows, list(measured))
        axes.invert_yaxis()
        figure.legend(loc="outside right upper")
        return Plot.of(figure, "Accuracy from one text alone")


def _one_text_table(measured: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = []
    for name, scores in measured.items():
        accuracy = percent(scores["accuracy"]), interval_text(scores["interval"]), percent(scores["majority"])
        rows.append([name, f"{scores['n']:,}", f"{scores['groups']:,}", *accuracy, p_text(scores["p_value"])])
    return Table(["model", "rows", "groups", "accuracy %", "95% interval", "commonest label %", "test"], rows)


def _words(audit: Audit) -> Iterator[Block]:
    yield Heading("Give-away words")
    text = column_titles(audit["columns"])["hypothesis"]
    yield (
        f"These words of the {text} are significantly associated with a label, and are sorted by their PMI with it. "
        "Rows that share a group or a text do not count as separate evidence."
    )
    if not audit["english"]:
        yield "In Korean and in scripts without spaces, characters and pairs of them count as words."
    if not any(audit["words"].values()):
        yield "No word passes that test."
        return
    for label, cues in audit["words"].items():
        rows = [[c["word"], f"{c['pmi']:.2f}", f"{c['count']:,} of {c['total']:,}", f"{c['z']:.1f}"] for c in cues]
        yield from (Heading(label, 3), Table(["word", "PMI", "rows with the label", "z"], rows) if rows else "None.")
    if audit["word_examples"]:
        yield Heading("Examples", 3)
        yield from _examples(audit, audit["word_examples"], "word")


def _artifacts(audit: Audit) -> Iterator[Block]:
    labels, checked = list(audit["labels"]), checked_artifacts(audit)
    yield Heading("Artifacts")
    rows = [
        [
            name,
            f"{artifact['n']:,}",
            percent(artifact["share"]),
            *(percent(artifact["labels"] and artifact["labels"][label]) for label in labels),
            artifact["leans_to"] if artifact["significant"] else "–",
        ]
        for name, artifact in checked.items()
    ]
    yield Table(["artifact", "rows", "% of all", *(f"% {label}" for label in labels), "leans to"], rows)
    yield "Rows that have two artifacts at once:"
    together = audit["co_occurrence"]
    yield Table(["", *checked], [[name, *(f"{together[name][other]:,}" for other in checked)] for name in checked])


def _repeats(audit: Audit) -> Iterator[Block]:
    yield Heading("Repeated pairs")
    yield "Pairs are compared ignoring letter case, Unicode form, and spaces at their ends."
    parts = {
        "Rows that repeat an earlier pair": audit["duplicates"],
        "Pairs with conflicting labels": audit["conflicts"],
    }
    parts |= {f"Rows of {name} that are in this set": part for name, part in audit["leakage"].items()}
    for title, part in parts.items():
        yield Heading(f"{title}: {part['n']:,}", 3)
        yield from _examples(audit, part["examples"])
