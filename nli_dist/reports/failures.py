"""The findings that come first, because a model with one of these failures is not fit for use whatever else it does."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nli_dist.evaluation.examples import ENTAILED, Kind
from nli_dist.evaluation.scores import SetScores
from nli_dist.evaluation.significance import USUAL_LEVEL, chance_of_at_least
from nli_dist.labels import NOT_ENTAILMENT
from nli_dist.plurals import counted
from nli_dist.reports.text import p_text

_FEWEST_ROWS = 5
"""A label with fewer rows than this may go unanswered by chance."""
_HARDLY_EVER = 0.1
"""A label is hardly ever given if its answers are fewer than this share of its rows."""
_MOST_FALSE_SUPPORT = {"contradiction": 0.15, "refutes": 0.15, "refuted": 0.15, NOT_ENTAILMENT: 0.3}
"""For each label of a claim that does not follow, the share of its rows that may be called entailed without a finding."""


class Finding(NamedTuple):
    text: str
    errors: Kind | None = None
    """The kind of error that illustrates it."""
    title: str = ""
    """The title of the table of those errors."""


def basic_failures(scores: SetScores, titles: Mapping[str, str]) -> list[Finding]:
    """`titles` are the set's own names for its columns."""
    return [
        *_unreadable(scores),
        *_labels_not_given(scores),
        *_false_support(scores),
        *_beaten_by_a_floor(scores, titles),
    ]


def _unreadable(scores: SetScores) -> Iterator[Finding]:
    if scores.unreadable:
        yield Finding(
            f"It cannot read {counted(scores.unreadable, 'row')} of {scores.n:,}, since its tokenizer knows no word of one "
            "of the two texts. Such rows get no label, and count as wrong."
        )


def _labels_not_given(scores: SetScores) -> Iterator[Finding]:
    answers = dict(zip(scores.labels, map(sum, zip(*scores.confusion, strict=True)), strict=True))
    judged = {label: own.n for label, own in scores.labels.items() if own.n >= _FEWEST_ROWS}
    if never := [label for label in judged if not answers[label]]:
        rows = sum(judged[label] for label in never)
        yield Finding(
            f"It never answers {' or '.join(never)}, though that is right for {counted(rows, 'row')} "
            f"({rows / scores.n:.1%} of the set)."
        )
    for label, rows in judged.items():
        if 0 < answers[label] < _HARDLY_EVER * rows:
            yield Finding(
                f"It hardly ever answers {label}: it does for {counted(answers[label], 'row')}, where {rows:,} have that label."
            )


def _false_support(scores: SetScores) -> Iterator[Finding]:
    labels = list(scores.labels)
    for answer, gold in ((a, g) for a in labels if a in ENTAILED for g in labels if g in _MOST_FALSE_SUPPORT):
        rows, wrong = scores.labels[gold].n, scores.confusion[labels.index(gold)][labels.index(answer)]
        if chance_of_at_least(wrong, rows, _MOST_FALSE_SUPPORT[gold], scores.design_effect) < USUAL_LEVEL:
            kind = "unsupported" if gold == NOT_ENTAILMENT else "refuted"
            yield Finding(
                f"It calls {kind} claims entailed: it answers {answer} for {wrong / rows:.0%} of the "
                f"{counted(rows, 'row')} labelled {gold}.",
                ("answer", gold, answer),
                f"Rows labelled {gold}, wrongly answered {answer}",
            )


def _beaten_by_a_floor(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    """The floors are the shortcut expert and the commonest label. Neither is fair on a set that has only one label."""
    if scores.commonest == 1:
        return
    if scores.shortcut and scores.shortcut.accuracy > 0:
        expert = scores.accuracy + scores.shortcut.accuracy
        verdict = "beats it" if scores.shortcut.p_value < USUAL_LEVEL else "does as well as it does"
        yield Finding(
            f"The shortcut expert, which by default reads the {titles['hypothesis']} alone, {verdict}: "
            f"{expert:.1%} against the model's {scores.accuracy:.1%} ({p_text(scores.shortcut.p_value)})."
        )
    if scores.accuracy <= scores.commonest:
        label = max(scores.labels, key=lambda name: scores.labels[name].n)
        yield Finding(
            f"It does no better than always answering {label}: {scores.accuracy:.1%} against {scores.commonest:.1%}."
        )
