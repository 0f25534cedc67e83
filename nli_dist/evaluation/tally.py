"""Accumulate a set's scores as counts. Tallies of parts add up exactly, so a set can be scored in pieces or in parallel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from nli_dist.evaluation.answers import Answers, AnswersPart
from nli_dist.evaluation.confidence import auroc, calibration, calibration_sums, coverage, coverage_sums, ratio
from nli_dist.evaluation.controls import contrast, matched_accuracy
from nli_dist.evaluation.debias import Frontier, robust_accuracy
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.scored import NO_ANSWER, Scored
from nli_dist.evaluation.scores import (
    Accuracy,
    ArtifactScores,
    Difference,
    Group,
    Grouping,
    Headline,
    LabelScores,
    LengthScores,
    Mistake,
    SetScores,
    SliceScores,
    macro_f1,
    worst_slice,
)
from nli_dist.io.readers.columns import slice_masks
from nli_dist.labels import Alignment
from nli_dist.text.artifacts import ARTIFACTS, Artifacts

LENGTH_BUCKETS = {"0-5": 0, "6-10": 6, "11-15": 11, "16+": 16}
HYPOTHESIS_BUCKETS = {"1-5": 0, "6-12": 6, "13+": 13}
_EXPERT_CORRECT = ("expert is correct",)

Counts = dict[tuple[str, ...], np.ndarray]


@dataclass
class Tally:
    alignment: Alignment
    counts: Counts = field(default_factory=dict)
    frontier: Frontier = field(default_factory=Frontier)
    ranked: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """The scores and classes that `auroc` needs, for a set with two labels. They take 9 bytes for each row."""
    answers: list[AnswersPart] = field(default_factory=list)
    """The answer and the group of each row, which intervals and significance tests need."""

    def add_logits(
        self,
        logits: np.ndarray,
        gold: np.ndarray,
        hard: np.ndarray | None,
        table: pa.Table,
        answered: np.ndarray | bool = True,
    ) -> None:
        """Count only what `headline` needs, which is quick.

        `logits` are over the model's labels, and `gold` indexes `alignment.labels`. Only the slice columns of `table` are
        read. A row that is not `answered` counts as wrong.
        """
        predicted = np.where(answered, np.array(self.alignment.from_model)[logits.argmax(1)], NO_ANSWER)
        self._add_confusions(_headline_subsets(len(gold), hard, table), gold, predicted)

    def add(self, scored: Scored) -> None:
        subsets = _headline_subsets(len(scored.gold), scored.hard, scored.table) | _surface_subsets(scored.artifacts)
        if scored.expert_correct is not None:
            subsets[_EXPERT_CORRECT] = scored.expert_correct
        self._add_confusions(subsets, scored.gold, scored.predicted)
        self.answers.append(AnswersPart.of(scored.group_keys, scored.gold, scored.predicted, subsets))
        self._merge(_confidence_sums(scored) | _reading_counts(scored))
        if len(self.alignment.labels) == 2:
            self.ranked.append((scored.merged[:, 0].copy(), scored.gold == 0))
        self.frontier += scored.frontier()

    def __iadd__(self, other: "Tally") -> Self:
        self._merge(other.counts)
        self.frontier += other.frontier
        self.ranked += other.ranked
        self.answers += other.answers
        return self

    def headline(self) -> Headline:
        confusion, hard = self.counts["all",], self._hard()
        accuracy, on_hard = float(confusion.trace() / confusion.sum()), None if hard is None else hard.accuracy
        return Headline(
            accuracy=accuracy,
            hard_accuracy=on_hard,
            robust_accuracy=robust_accuracy(accuracy, on_hard),
            macro_f1=macro_f1(_label_scores(confusion, self.alignment.labels).values()),
            worst_slice=worst_slice(self._slices()),
        )

    def scores(self, aligned_labels: Mapping[str, str] | None = None, skipped: int = 0, bad_rows: int = 0) -> SetScores:
        """Return all scores. `aligned_labels` has each artifact's usual label in training, and defaults to this set's."""
        labels, confusion, headline, hard = self.alignment.labels, self.counts["all",], self.headline(), self._hard()
        two_way = len(labels) == 2 and confusion.sum(1).all()
        answers = Answers(self.answers)
        on_hard, groups = answers.rows_in(("hard",)), answers.group_count
        expert = Paired.of(answers.correct, answers.rows_in(_EXPERT_CORRECT), answers.groups)
        return SetScores(
            n=int(confusion.sum()),
            skipped=skipped,
            bad_rows=bad_rows,
            truncated=int(self.counts["truncated",]),
            accuracy=headline.accuracy,
            interval=answers.interval(("all",)),
            groups=Grouping(n=groups, design_effect=answers.design_effect()) if groups < confusion.sum() else None,
            shortcut=Difference.of(expert) if _EXPERT_CORRECT in self.counts else None,
            hard=hard,
            hard_errors=None if hard is None else contrast(answers, ~answers.correct, on_hard, ~on_hard),
            balanced_accuracy=float((confusion.diagonal() / confusion.sum(1)).mean()) if two_way else None,
            auroc=auroc(self.ranked) if two_way else None,
            robust_accuracy=None if hard is None else headline.robust_accuracy,
            labels=_label_scores(confusion, labels),
            unreadable=int(confusion[:, -1].sum()),
            too_long=int(self.counts["too long",]),
            windowed=int(self.counts["windowed",]),
            confusion=confusion[:, :-1].tolist(),
            high_overlap_confusion=self.counts["artifact", "overlap"][:, :-1].tolist(),
            errors=_mistakes(confusion[:, :-1], labels),
            calibration=calibration(self.counts["calibration",]),
            coverage=coverage(self.counts["coverage",], int(confusion.sum())),
            artifacts={name: self._artifact(name, aligned_labels or {}, answers) for name in ARTIFACTS},
            no_artifact=_accuracy(self.counts["artifact", "none"]),
            length_buckets={name: _accuracy(self.counts["length", name]) for name in LENGTH_BUCKETS},
            hypothesis_length={
                name: _confidence(self.counts["confidence", name], labels) for name in HYPOTHESIS_BUCKETS
            },
            slices=self._slices(answers),
            frontier=self.frontier.curves(),
        )

    def _merge(self, counts: Counts) -> None:
        for key, values in counts.items():
            self.counts[key] = self.counts.get(key, 0) + values

    def _add_confusions(self, subsets: Counts, gold: np.ndarray, predicted: np.ndarray) -> None:
        """Add to each subset's confusion matrix. Rows are gold labels, and columns are predictions and then "no answer"."""
        size = len(self.alignment.labels)
        cells = gold * (size + 1) + np.where(predicted == NO_ANSWER, size, predicted)
        counts = {key: np.bincount(cells[rows], minlength=size * (size + 1)) for key, rows in subsets.items()}
        self._merge({key: flat.reshape(size, -1) for key, flat in counts.items()})

    def _hard(self) -> Accuracy | None:
        return _accuracy(self.counts["hard",]) if ("hard",) in self.counts else None

    def _slices(self, answers: Answers | None = None) -> dict[str, dict[str, SliceScores]]:
        """Return the scores of each slice. With `answers`, add its interval and test it against the rest of the set."""
        slices: dict[str, dict[str, SliceScores]] = {}
        for kind, *path in sorted(self.counts):
            if kind == "slice":
                scores = _by_label(self.counts[kind, *path], self.alignment.labels)
                if answers is not None and scores.n:
                    rows = answers.rows_in((kind, *path))
                    scores.interval = answers.interval((kind, *path))
                    scores.chance = contrast(answers, ~answers.correct, rows, ~rows, by_label=False).chance
                slices.setdefault(path[0], {})[path[1]] = scores
        return slices

    def _artifact(self, name: str, aligned_labels: Mapping[str, str], answers: Answers) -> ArtifactScores:
        confusion = self.counts["artifact", name]
        rest = self.counts["all",] - confusion
        usual = self.alignment.index(aligned_labels[name]) if name in aligned_labels else int(confusion.sum(1).argmax())
        aligned = np.zeros_like(confusion)
        aligned[usual] = confusion[usual]
        groups = [
            Group(**dict(accuracy), label=label, has_artifact=has)
            for has, part in ((True, confusion), (False, rest))
            for label, accuracy in _by_label(part, self.alignment.labels).labels.items()
            if accuracy.n
        ]
        has, is_usual = answers.rows_in(("artifact", name)), answers.gold == usual
        return ArtifactScores(
            **dict(_accuracy(confusion)),
            aligned_label=self.alignment.labels[usual],
            aligned=_accuracy(aligned),
            conflicting=_accuracy(confusion - aligned),
            aligned_control=matched_accuracy(answers, has & is_usual, ~has),
            conflicting_control=matched_accuracy(answers, has & ~is_usual, ~has),
            pull=contrast(answers, answers.predicted == usual, has & ~is_usual, ~has & ~is_usual),
            worst_group=min(groups, key=lambda group: group.accuracy or 0),
        )


def _headline_subsets(rows: int, hard: np.ndarray | None, table: pa.Table) -> Counts:
    subsets: Counts = {("all",): np.ones(rows, bool)}
    if hard is not None:
        subsets["hard",] = hard
    return subsets | {("slice", *key): mask for key, mask in slice_masks(table).items()}


def _surface_subsets(artifacts: Artifacts) -> Counts:
    flags = artifacts.flags()
    subsets: Counts = {("artifact", name): flag for name, flag in flags.items()}
    subsets["artifact", "none"] = ~np.any(list(flags.values()), axis=0)
    for name, rows in _buckets(np.abs(artifacts.length_difference), LENGTH_BUCKETS):
        subsets["length", name] = rows
    return subsets


def _reading_counts(scored: Scored) -> Counts:
    return {
        ("truncated",): np.array(scored.logits.truncated),
        ("too long",): scored.too_long.sum(),
        ("windowed",): (~scored.logits.whole & scored.answered).sum(),
    }


def _confidence_sums(scored: Scored) -> Counts:
    counts: Counts = {("calibration",): calibration_sums(scored), ("coverage",): coverage_sums(scored)}
    per_row = np.column_stack([np.ones(len(scored.table)), scored.confidence, scored.correct, scored.merged])
    for name, rows in _buckets(scored.artifacts.hypothesis_length, HYPOTHESIS_BUCKETS):
        counts["confidence", name] = per_row[rows & scored.answered].sum(0)
    return counts


def _buckets(values: np.ndarray, lower_edges: Mapping[str, int]) -> list[tuple[str, np.ndarray]]:
    bucket = np.digitize(values, list(lower_edges.values())) - 1
    return [(name, bucket == number) for number, name in enumerate(lower_edges)]


def _accuracy(confusion: np.ndarray) -> Accuracy:
    return Accuracy(n=int(confusion.sum()), accuracy=ratio(confusion.trace(), confusion.sum()))


def _by_label(confusion: np.ndarray, labels: Sequence[str]) -> SliceScores:
    rows = confusion.sum(1)
    each = {name: Accuracy(n=int(rows[k]), accuracy=ratio(confusion[k, k], rows[k])) for k, name in enumerate(labels)}
    scores = SliceScores(**dict(_accuracy(confusion)), labels=each)
    if scores.n:
        scores.macro_f1 = macro_f1(_label_scores(confusion, labels).values())
    return scores


def _label_scores(confusion: np.ndarray, labels: Sequence[str]) -> dict[str, LabelScores]:
    gold, predicted, right = confusion.sum(1), confusion.sum(0), confusion.diagonal()
    return {
        name: LabelScores(
            n=int(gold[k]),
            precision=ratio(right[k], predicted[k]),
            recall=ratio(right[k], gold[k]),
            f1=ratio(2 * right[k], gold[k] + predicted[k]),
        )
        for k, name in enumerate(labels)
    }


def _mistakes(confusion: np.ndarray, labels: Sequence[str]) -> list[Mistake]:
    errors = confusion - np.diag(confusion.diagonal())
    mistakes = [
        Mistake(gold=labels[g], predicted=labels[p], n=int(errors[g, p]), share=float(errors[g, p] / errors.sum()))
        for g, p in np.argwhere(errors)
    ]
    return sorted(mistakes, key=lambda mistake: -mistake.n)


def _confidence(sums: np.ndarray, labels: Sequence[str]) -> LengthScores:
    n, confidence, correct, *by_label = sums
    mean = {name: ratio(total, n) for name, total in zip(labels, by_label, strict=True)}
    return LengthScores(n=int(n), confidence=ratio(confidence, n), accuracy=ratio(correct, n), probabilities=mean)
