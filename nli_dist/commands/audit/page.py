"""An audit in plain sentences, and its page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nli_dist.data.words import NOT_ENGLISH
from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, percent

Audit = Mapping[str, Any]
_ARTIFACTS = {
    "length": "a large difference in length",
    "overlap": "high word overlap",
    "subset": "all of the hypothesis's content words in the premise",
    "negation": "a negation in the hypothesis",
}
_WORTH_A_SENTENCE = 0.05  # a skew can be certain and still too small to matter


def findings(audit: Audit) -> list[str]:
    found = []
    for text in ("hypothesis", "premise"):
        if (own := audit[f"{text}_only"]) and own["significant"]:
            found.append(
                f"The {text} alone gives the label away: a model that sees nothing else scores {own['accuracy']:.1%}, "
                f"against {audit['majority']:.1%} for the commonest label."
            )
    if cues := [f"{_quoted(own[:3])} for {label}" for label, own in audit["words"].items() if own]:
        found.append(f"The strongest give-away words are {'; '.join(cues[:5])}.")
    for name, own in _checked_artifacts(audit).items():
        label = own["leans_to"]
        if own["significant"] and own["labels"][label] - audit["labels"][label]["share"] >= _WORTH_A_SENTENCE:
            found.append(
                f"Rows with {_ARTIFACTS[name]} ({own['share']:.1%} of all) are {own['labels'][label]:.0%} {label}, "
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
        found.append(f"{own['n']:,} of the {own['of']:,} rows of {name} are in this set too.")
    return found


def _quoted(cues: Sequence[Mapping[str, Any]]) -> str:
    """Not by `repr`, which would write the non-joiner in a Persian word as an escape."""
    return ", ".join(f'"{cue["word"]}"' if "'" in cue["word"] else f"'{cue['word']}'" for cue in cues)


def _checked_artifacts(audit: Audit) -> dict[str, Any]:
    """Outside English, the negation artifact is an accident of spelling: Portuguese "no" means "in the"."""
    return {name: own for name, own in audit["artifacts"].items() if audit["english"] or name != "negation"}


def _nothing_found(audit: Audit) -> str:
    checked = ["give-away words", *["each text alone"] * bool(audit["hypothesis_only"]), *_checked_artifacts(audit)]
    return f"No shortcut stands out from chance in these {audit['n']:,} rows, of those checked: {', '.join(checked)}."


def audit_page(title: str, audit: Audit) -> Page:
    balance = [[name, f"{own['n']:,}", percent(own["share"])] for name, own in audit["labels"].items()]
    blocks: list[Block] = [*audit["findings"], Heading("Labels")]
    blocks += [
        f"{audit['n']:,} labelled rows; {audit['skipped']:,} more have no label.",
        Grid(["label", "rows", "%"], balance),
    ]
    return Page(f"Audit of {title}", [*blocks, *_one_text(audit), *_words(audit), *_artifacts(audit), *_repeats(audit)])


def _examples(rows: Sequence[Mapping[str, str]], *more: str) -> Iterator[Grid]:
    keys = [*more, "premise", "hypothesis", "label"]
    if rows:
        yield Grid(keys, [[row[key] for key in keys] for row in rows], len(keys))


def _one_text(audit: Audit) -> Iterator[Block]:
    measured = {f"{text} only": own for text in ("premise", "hypothesis") if (own := audit[f"{text}_only"])}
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
    yield "Hypothesis words by PMI with a label, among those whose tie to it is too strong for chance."
    if not audit["english"]:
        yield "In Korean and in scripts without spaces, characters and pairs of them count as words."
    for label, cues in audit["words"].items():
        rows = [[c["word"], f"{c['pmi']:.2f}", f"{c['count']:,} of {c['total']:,}", f"{c['z']:.1f}"] for c in cues]
        yield from (Heading(label, 3), Grid(["word", "PMI", "rows with the label", "z"], rows) if rows else "None.")
    if audit["word_examples"]:
        yield Heading("Examples", 3)
        yield from _examples(audit["word_examples"], "word")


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
        yield from _examples(own["examples"])
