"""The checks that a candidate must pass to replace the champion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nli_dist.evaluation.debias import Hits
from nli_dist.evaluation.intervals import Paired
from nli_dist.evaluation.paths import score_at
from nli_dist.evaluation.scores import SetScores
from nli_dist.plurals import counted


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    evidence: str
    values: dict[str, Any]


@dataclass
class Duel:
    """Both models on one set's rows. Its hard subset is the champion's, so a candidate cannot choose an easier one."""

    champion: Hits = field(default_factory=Hits)
    candidate: Hits = field(default_factory=Hits)
    paired: Paired = field(default_factory=Paired)

    def add(
        self, champion_correct: np.ndarray, candidate_correct: np.ndarray, hard: np.ndarray, keys: np.ndarray
    ) -> None:
        self.champion += Hits.of(champion_correct, hard)
        self.candidate += Hits.of(candidate_correct, hard)
        self.paired += Paired.of(champion_correct, candidate_correct, keys)

    def checks(self, name: str, margin: float) -> list[Check]:
        old, new, (low, high) = self.champion, self.candidate, self.paired.interval()
        return [
            Check(
                f"{name}: better robust accuracy",
                new.robust_accuracy > old.robust_accuracy,
                f"{new.robust_accuracy:.2%} against {old.robust_accuracy:.2%}, "
                f"on {counted(old.rows, 'row')} of which {counted(old.hard_rows, 'is', 'are')} hard",
                {"candidate": new.scores(), "champion": old.scores(), "n": old.rows, "hard_n": old.hard_rows},
            ),
            Check(
                f"{name}: accuracy within {100 * margin:g} points",
                low >= -margin,
                f"{new.accuracy:.2%} against {old.accuracy:.2%}; "
                f"the difference's 95% interval is {100 * low:+.2f} to {100 * high:+.2f}",
                {"difference": self.paired.difference, "interval": [low, high], "margin": margin},
            ),
        ]


def minimum_check(sets: Mapping[str, SetScores], path: str, minimum: float) -> Check:
    score = score_at(sets, path)
    evidence = "it has no rows" if score is None else f"{score:.2%}"
    return Check(
        f"{path}: at least {minimum:.2%}",
        score is not None and score >= minimum,
        evidence,
        {"score": score, "minimum": minimum},
    )
