"""An audit in plain sentences, and its page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nli_dist.data.artifacts import DESCRIPTIONS
from nli_dist.data.words import NOT_ENGLISH
from nli_dist.plurals import counted
from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, audit_slice_grids, column_titles, percent

Audit = Mapping[str, Any]
_WORTH_A_SENTENCE = 0.05  # a skew can be certain and still too small to matter


def findings(audit: Audit) -> list[str]:
    found, titles = [], column_titles(audit["columns"])
    for text in ("hypothesis", "premise"):
        if (own := audit[f"{text}_only"]) and own["significant"]:
            column = "" if titles[text] == text else f" ({titles[text]})"
            found.append(
                f"The {text} alone{column} gives the label away: a model that sees nothing else scores {own['accuracy']:.1%}, "
                f"against {audit['majority']:.1%} for the commonest label."
            )
    if cues := [f"{_quoted(own[:3])} for {label}" for label, own in audit["words"].items() if own]:
        found.append(f"The strongest give-away words are {'; '.join(cues[:5])}.")
    parts = {DESCRIPTIONS[name].format(**titles): own for name, own in _checked_artifacts(audit).items()}
    for column, values in audit["slices"].items():
        value = max(values, key=lambda value: _skew(values[value], audit))
        parts[f"the {column} '{value}'"] = values[value]
    for what, own in parts.items():
        if _skew(own, audit) >= _WORTH_A_SENTENCE:
            label = own["leans_to"]
            found.append(
                f"Rows with {what} ({own['share']:.1%} of all) are {own['labels'][label]:.0%} {label}, "
                f"against {audit['labels'][label]['share']:.0%} overall."
            )
    found = found or [_nothing_found(audit)]
    if not audit["english"]:
        found.append(NOT_ENGLISH)
    if audit["duplicates"]["n"]:
        found.append(
            f"Rows that repeat an earlier pair: {audit['duplicates']['n']:,}. "
            f"Pairs with conflicting labels: {audit['conflicts']['n']:,}."
        )
    for name, own in audit["leakage"].items():
        found.append(f"Of the {counted(own['of'], 'row')} of {name}, {counted(own['n'], 'is', 'are')} in this set too.")
    return found


def _skew(part: Mapping[str, Any], audit: Audit) -> float:
    """How much commoner a label is in a part of the set than in the whole, where that is beyond chance."""
    label = part["leans_to"]
    return part["labels"][label] - audit["labels"][label]["share"] if part["significant"] else 0.0


def _quoted(cues: Sequence[Mapping[str, Any]]) -> str:
    """Not by `repr`, which would write the non-joiner in a Persian word as an escape."""
    return ", ".join(f'"{cue["word"]}"' if "'" in cue["word"] else f"'{cue['word']}'" for cue in cues)


def _checked_artifacts(audit: Audit) -> dict[str, Any]:
    """Outside English, the negation artifact is an accident of spelling: Portuguese "no" means "in the"."""
    return {name: own for name, own in audit["artifacts"].items() if audit["english"] or name != "negation"}


def _nothing_found(audit: Audit) -> str:
    checked = ["give-away words", *["each text alone"] * bool(audit["hypothesis_only"]), *_checked_artifacts(audit)]
    return (
        f"No shortcut stands out from chance in {counted(audit['n'], 'row')}, of those checked: {', '.join(checked)}."
    )


def audit_page(title: str, audit: Audit) -> Page:
    balance = [[name, f"{own['n']:,}", percent(own["share"])] for name, own in audit["labels"].items()]
    blocks: list[Block] = [*audit["findings"], Heading("Labels")]
    blocks += [
        f"{counted(audit['n'], 'labelled row')}, and {audit['skipped']:,} with no label.",
        Grid([column_titles(audit["columns"])["label"], "rows", "%"], balance),
    ]
    blocks += [*_one_text(audit), *_words(audit), *_artifacts(audit)]
    for grid in audit_slice_grids(audit):
        blocks += [Heading(f"By {grid.header[0]}"), grid]
    return Page(f"Audit of {title}", [*blocks, *_repeats(audit), Heading("What to do next"), *audit["next"]])


def _examples(audit: Audit, rows: Sequence[Mapping[str, str]], *more: str) -> Iterator[Grid]:
    titles = {key: key for key in more} | column_titles(audit["columns"])
    if rows:
        yield Grid(list(titles.values()), [[str(row[key]) for key in titles] for row in rows], len(titles))


def _one_text(audit: Audit) -> Iterator[Block]:
    titles = column_titles(audit["columns"])
    measured = {
        f"{titles[text][:30]} only": own for text in ("premise", "hypothesis") if (own := audit[f"{text}_only"])
    }
    if measured:
        yield Heading("One text alone")
        yield "A linear model of word 1- and 2-grams, scored on held-out premises, with its 95% interval."
        with new_figure(6.5, 1.9) as figure:
            axes = figure.subplots()
            accuracy = 100 * np.array([audit["majority"], *(own["accuracy"] for own in measured.values())])
            bounds = 100 * np.array([[audit["majority"]] * 2, *(own["interval"] for own in measured.values())]).T
            bars = axes.barh(
                ["commonest label", *measured], accuracy, xerr=np.abs(bounds - accuracy), color=[GREY, BLUE, BLUE]
            )
            axes.bar_label(bars, fmt="%.1f", padding=4)
            axes.set(xlim=(0, 110), xticks=range(0, 101, 20), xlabel="accuracy (%)")
            yield Plot.of(figure, "Accuracy from one text alone")


def _words(audit: Audit) -> Iterator[Block]:
    yield Heading("Give-away words")
    text = column_titles(audit["columns"])["hypothesis"]
    yield f"Words of the {text} by PMI with a label, among those whose tie to it is too strong for chance."
    if not audit["english"]:
        yield "In Korean and in scripts without spaces, characters and pairs of them count as words."
    for label, cues in audit["words"].items():
        rows = [[c["word"], f"{c['pmi']:.2f}", f"{c['count']:,} of {c['total']:,}", f"{c['z']:.1f}"] for c in cues]
        yield from (Heading(label, 3), Grid(["word", "PMI", "rows with the label", "z"], rows) if rows else "None.")
    if audit["word_examples"]:
        yield Heading("Examples", 3)
        yield from _examples(audit, audit["word_examples"], "word")


def _artifacts(audit: Audit) -> Iterator[Block]:
    labels, checked = list(audit["labels"]), _checked_artifacts(audit)
    yield Heading("Artifacts")
    rows = [
        [
            name,
            f"{own['n']:,}",
            percent(own["share"]),
            *(percent(own["labels"] and own["labels"][label]) for label in labels),
        ]
        for name, own in checked.items()
    ]
    yield Grid(["artifact", "rows", "% of all", *(f"% {label}" for label in labels)], rows)
    yield "Rows that have two artifacts at once:"
    together = audit["co_occurrence"]
    yield Grid(["", *checked], [[name, *(f"{together[name][other]:,}" for other in checked)] for name in checked])


def _repeats(audit: Audit) -> Iterator[Block]:
    yield from (Heading("Repeats"), "Pairs are compared ignoring letter case, Unicode form, and spaces at their ends.")
    parts = {
        "Rows that repeat an earlier pair": audit["duplicates"],
        "Pairs with conflicting labels": audit["conflicts"],
    }
    parts |= {f"Rows of {name} that are in this set": own for name, own in audit["leakage"].items()}
    for title, own in parts.items():
        yield Heading(f"{title}: {own['n']:,}", 3)
        yield from _examples(audit, own["examples"])
