"""The checks that a candidate must pass to become the champion."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nli_dist.evaluation.debias import Hits
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.score_paths import Scores, score_at
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SetScores
from nli_dist.evaluation.significance import SINGLE_TEST_LEVEL, binomial_p_value
from nli_dist.plurals import counted
from nli_dist.reports.text import p_text

MIN_HARD_ROWS = 100
"""The hard subset is ignored if it has fewer rows, because a few answers would outweigh the rest of the set."""
_MIN_SHORTCUT_GAIN = 0.05
"""The shortcut counts as working on a set if the expert beats the commonest label there by this much."""
_MAX_LABEL_SHARE = 0.8
_MIN_HITS = 5


@dataclass(frozen=True)
class Check:
    """One condition for a promotion. `evidence` describes its outcome in words, and `values` has the same figures as numbers."""

    name: str
    passed: bool
    evidence: str
    values: dict[str, Any]


@dataclass
class PairedScores:
    """The champion's and the candidate's scores on the same rows.

    The champion's expert chooses the hard subset, so that a candidate cannot choose an easier one.
    """

    champion: Hits = field(default_factory=Hits)
    candidate: Hits = field(default_factory=Hits)
    paired: Paired = field(default_factory=Paired)
    expert_correct: int = 0
    by_label: dict[str, Counter[str]] = field(default_factory=dict)
    """These count the gold labels of `all` rows, the `hard` rows, and the rows that `champion` or `candidate` gets right."""

    def add(self, old: Scored, new: Scored) -> None:
        """Add a batch. `old` has the champion's answers, and `new` has the candidate's answers to the same rows."""
        assert old.hard is not None and old.expert_correct is not None, "a registered model has its expert"
        self.champion += Hits.of(old.correct, old.hard)
        self.candidate += Hits.of(new.correct, old.hard)
        self.paired += Paired.of(old.correct, new.correct, old.group_keys)
        self.expert_correct += int(old.expert_correct.sum())
        gold = np.array(old.alignment.labels)[old.gold]
        parts = {"all": gold, "hard": gold[old.hard], "champion": gold[old.correct], "candidate": gold[new.correct]}
        for name, labels in parts.items():
            self.by_label.setdefault(name, Counter()).update(labels.tolist())

    def checks(self, name: str, margin: float) -> Iterator[Check]:
        old, new, (low, high) = self.champion, self.candidate, self._interval()
        values = {"candidate": new.scores(), "champion": old.scores(), "n": old.rows, "hard_n": old.hard_rows}
        if reason := self._reason_to_ignore_hard_subset():
            yield Check(
                f"{name}: better accuracy",
                new.accuracy > old.accuracy,
                f"{new.accuracy:.2%} against {old.accuracy:.2%}, on {counted(old.rows, 'row')}. "
                f"The hard subset does not decide, since {reason}.",
                values,
            )
        else:
            yield Check(
                f"{name}: better robust accuracy",
                new.robust_accuracy > old.robust_accuracy,
                f"{new.robust_accuracy:.2%} against {old.robust_accuracy:.2%}, "
                f"on {counted(old.rows, 'row')} of which {counted(old.hard_rows, 'is', 'are')} hard",
                values,
            )
        yield Check(
            f"{name}: accuracy within {100 * margin:g} points",
            low >= -margin,
            f"{new.accuracy:.2%} against {old.accuracy:.2%}; "
            f"the difference's 95% interval is {100 * low:+.2f} to {100 * high:+.2f}",
            {"difference": self.paired.difference, "interval": [low, high], "margin": margin},
        )
        for label, hits in self.by_label["champion"].items():
            if hits >= _MIN_HITS and not self.by_label["candidate"][label]:
                rows = self.by_label["all"][label]
                evidence = (
                    f"it is right on none of the {counted(rows, 'row')} with that label, and the champion on {hits:,}"
                )
                yield Check(f"{name}: still gives {label}", False, evidence, {"n": rows, "champion": hits})

    def _reason_to_ignore_hard_subset(self) -> str | None:
        """Return why the hard subset cannot show robustness on this set, or None if it can."""
        rows, hard_rows = self.champion.rows, self.champion.hard_rows
        if hard_rows < MIN_HARD_ROWS:
            return f"it has only {counted(hard_rows, 'row')}"
        if self.expert_correct < max(self.by_label["all"].values()) + _MIN_SHORTCUT_GAIN * rows:
            return "the champion's shortcut expert hardly beats the commonest label on this set"
        ((label, count),) = self.by_label["hard"].most_common(1)
        return f"{count / hard_rows:.0%} of it has the label {label}" if count > _MAX_LABEL_SHARE * hard_rows else None

    def _interval(self) -> tuple[float, float]:
        """Return the paired bootstrap interval of the difference in accuracy, widened to that of Agresti and Min
        (2005).

        On a few rows, none of which is broken, the bootstrap alone would be certain that no row is ever broken.
        """
        paired, (low, high) = self.paired, self.paired.interval()
        rows, net = paired.rows + 2, paired.fixed - paired.broken
        half = 1.96 * math.sqrt(paired.fixed + paired.broken + 1 - net**2 / rows) / rows
        return max(min(low, net / rows - half), -1.0), min(max(high, net / rows + half), 1.0)


def majority_check(name: str, scores: SetScores) -> Check:
    """Check that a first champion is significantly better than always answering the commonest label."""
    p_value = binomial_p_value(scores.accuracy * scores.n, scores.n, scores.commonest, scores.design_effect)
    low, high = scores.interval
    return Check(
        f"{name}: beats the commonest label",
        p_value < SINGLE_TEST_LEVEL / 2,
        f"{scores.accuracy:.2%} (95% interval {low:.2%} to {high:.2%}) against {scores.commonest:.2%}, "
        f"on {counted(scores.n, 'row')} ({p_text(p_value)}); macro F1 {scores.macro_f1:.2%}",
        {"accuracy": scores.accuracy, "interval": scores.interval, "commonest": scores.commonest, "n": scores.n},
    )


def minimum_check(scores: Scores, path: str, minimum: float) -> Check:
    score = score_at(scores, path)
    evidence = "it has no rows" if score is None else f"{score:.2%}"
    passed = score is not None and score >= minimum
    return Check(f"{path}: at least {minimum:.2%}", passed, evidence, {"score": score, "minimum": minimum})
