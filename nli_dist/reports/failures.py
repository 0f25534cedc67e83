"""The failures that make a model unfit for use. A report lists these before all other findings."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nli_dist.evaluation.examples import ENTAILED, Kind
from nli_dist.evaluation.scores import SetScores
from nli_dist.evaluation.significance import SINGLE_TEST_LEVEL, binomial_p_value
from nli_dist.labels import NOT_ENTAILMENT
from nli_dist.plurals import counted
from nli_dist.reports.text import p_text

_MIN_LABEL_ROWS = 5
"""A label with fewer rows than this is not checked, because a good model could miss it by chance."""
_RARE_ANSWER_SHARE = 0.1
"""A label is reported if the model predicts it less often than this share of the rows that have it."""
_MAX_FALSE_SUPPORT = {"contradiction": 0.15, "refutes": 0.15, "refuted": 0.15, NOT_ENTAILMENT: 0.3}
"""For each label that means "not entailed", the share of its rows that the model may call entailed without a finding."""


class Finding(NamedTuple):
    text: str
    errors: Kind | None = None
    """The kind of error whose rows are shown as examples of the finding."""
    title: str = ""
    """The title of the table of those examples."""


def serious_failures(scores: SetScores, titles: Mapping[str, str]) -> list[Finding]:
    """Return the model's serious failures on a set. `titles` has the set's names for its columns."""
    return [
        *_unreadable(scores),
        *_unused_labels(scores),
        *_false_support(scores),
        *_no_better_than_baselines(scores, titles),
    ]


def _unreadable(scores: SetScores) -> Iterator[Finding]:
    if scores.too_long:
        yield Finding(
            f"It cannot read {counted(scores.too_long, 'row')} of {scores.n:,} either whole or in windows, and it cuts no "
            "text. Such rows get no label, and count as wrong. `predict` gives the reason for each."
        )
    if unknown := scores.unreadable - scores.too_long:
        yield Finding(
            f"It cannot read {counted(unknown, 'row')} of {scores.n:,}, since its tokenizer knows no word of one "
            "of the two texts. Such rows get no label, and count as wrong."
        )


def _unused_labels(scores: SetScores) -> Iterator[Finding]:
    answers = dict(zip(scores.labels, map(sum, zip(*scores.confusion, strict=True)), strict=True))
    checked = {label: part.n for label, part in scores.labels.items() if part.n >= _MIN_LABEL_ROWS}
    if never := [label for label in checked if not answers[label]]:
        rows = sum(checked[label] for label in never)
        yield Finding(
            f"It never answers {' or '.join(never)}, though that is right for {counted(rows, 'row')} "
            f"({rows / scores.n:.1%} of the set)."
        )
    for label, rows in checked.items():
        if 0 < answers[label] < _RARE_ANSWER_SHARE * rows:
            yield Finding(
                f"It hardly ever answers {label}: only for {counted(answers[label], 'row')}, though {rows:,} have that label."
            )


def _false_support(scores: SetScores) -> Iterator[Finding]:
    """Report a model that often answers "entailed" for claims that are refuted or unsupported."""
    labels = list(scores.labels)
    for answer, gold in ((a, g) for a in labels if a in ENTAILED for g in labels if g in _MAX_FALSE_SUPPORT):
        rows, wrong = scores.labels[gold].n, scores.confusion[labels.index(gold)][labels.index(answer)]
        if binomial_p_value(wrong, rows, _MAX_FALSE_SUPPORT[gold], scores.design_effect) < SINGLE_TEST_LEVEL:
            kind = "unsupported" if gold == NOT_ENTAILMENT else "refuted"
            yield Finding(
                f"It calls {kind} claims entailed: it answers {answer} for {wrong / rows:.0%} of the "
                f"{counted(rows, 'row')} labelled {gold}.",
                ("answer", gold, answer),
                f"Rows labelled {gold}, wrongly answered {answer}",
            )


def _no_better_than_baselines(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    """Compare the model with the shortcut expert and the commonest label, unless the set has only one label."""
    if scores.commonest == 1:
        return
    if scores.shortcut and scores.shortcut.accuracy > 0:
        expert = scores.accuracy + scores.shortcut.accuracy
        verdict = "beats it" if scores.shortcut.p_value < SINGLE_TEST_LEVEL else "does as well as it does"
        yield Finding(
            f"The shortcut expert, which by default reads the {titles['hypothesis']} alone, {verdict}: "
            f"{expert:.1%} against the model's {scores.accuracy:.1%} ({p_text(scores.shortcut.p_value)})."
        )
    if scores.accuracy <= scores.commonest:
        label = max(scores.labels, key=lambda name: scores.labels[name].n)
        yield Finding(
            f"It does no better than always answering {label}: {scores.accuracy:.1%} against {scores.commonest:.1%}."
        )
