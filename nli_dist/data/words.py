"""Words, and which of them give a label away."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

_WORD = re.compile(r"\w+(?:'\w+)*")
COUNT_FLOOR = 10
SMOOTHING = 5.0


def words(text: str) -> list[str]:
    """Lower-cased words without punctuation. "Isn’t" is one word, "isn't"."""
    return _WORD.findall(text.lower().replace("’", "'"))


@dataclass(frozen=True)
class Cue:
    """A word's tie to one label."""

    word: str
    pmi: float
    count: int
    """Hypotheses of the label that hold the word."""
    total: int
    """Hypotheses of any label that hold it."""
    z: float
    """How far its share of the label is above the label's share of all rows, in standard errors."""


@dataclass
class WordCounts:
    """For each label, its number of rows and how many of its hypotheses hold each word."""

    rows: list[int]
    counts: list[Counter[str]]

    @classmethod
    def of(cls, hypotheses: Iterable[str], labels: Iterable[int], n_labels: int) -> Self:
        found = cls([0] * n_labels, [Counter() for _ in range(n_labels)])
        for hypothesis, label in zip(hypotheses, labels, strict=True):
            found.rows[label] += 1
            found.counts[label].update(set(words(hypothesis)))
        return found

    def __iadd__(self, other: "WordCounts") -> Self:
        for label, counts in enumerate(other.counts):
            self.rows[label] += other.rows[label]
            self.counts[label].update(counts)
        return self

    def cues(self, floor: int = COUNT_FLOOR, smoothing: float = SMOOTHING) -> list[list[Cue]]:
        """For each label, the words seen at least `floor` times, highest PMI first.

        PMI is log p(word, label) / (p(word) p(label)), over the word × label table with `smoothing` added to each cell.
        """
        vocabulary = sorted(word for word, total in sum(self.counts, Counter[str]()).items() if total >= floor)
        if not vocabulary:
            return [[] for _ in self.counts]
        raw = np.array([[counts[word] for counts in self.counts] for word in vocabulary])
        cells = raw + smoothing
        totals = raw.sum(1, keepdims=True)
        prior = np.array(self.rows) / sum(self.rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            pmi = np.log(cells * cells.sum() / (cells.sum(1, keepdims=True) * cells.sum(0)))
            z = np.nan_to_num((raw / totals - prior) / np.sqrt(prior * (1 - prior) / totals))
        return [
            [
                Cue(vocabulary[w], float(pmi[w, k]), int(raw[w, k]), int(totals[w, 0]), float(z[w, k]))
                for w in np.argsort(-pmi[:, k], kind="stable")
                if raw[w, k]
            ]
            for k in range(len(self.counts))
        ]
