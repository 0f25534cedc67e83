"""The words of a set's hypotheses that give a label away."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import stats

from nli_dist.data.rows import Rows
from nli_dist.data.samples import batches_at
from nli_dist.evaluation.repetition import Repetition
from nli_dist.evaluation.significance import CHANCE, chance_of_at_least
from nli_dist.text.words import Cue, WordCounts, terms, words

TOP_WORDS = 15
_WORDS_WITH_EXAMPLES = 2


def give_away_words(
    rows: Rows, places: np.ndarray, counts: WordCounts, labels: Sequence[str], gold: np.ndarray, repetition: Repetition
) -> tuple[dict[str, list[dict[str, Any]]], dict[tuple[str, str], int]]:
    """Each label's strongest words, and by label and word the place of a row that shows one of the very strongest.

    A word's tie to its label must pass an exact test that allows for repeated texts, and for the number of words and
    labels tried. The counts are the whole set's, and the test is on the sample at `places`, which are in ascending order.
    """
    ranked, priors = counts.cues(), np.array(counts.rows) / len(rows)
    threshold = CHANCE / max(1, sum(map(len, ranked)))
    candidates = [_passing_as_rows(cues, prior, threshold) for cues, prior in zip(ranked, priors, strict=True)]
    holding = _rows_holding({cue.word for cues in candidates for cue in cues}, rows, places)

    def passing(label: int) -> Iterator[Cue]:
        for cue in candidates[label]:
            own = holding[cue.word]
            hits = gold[own] == label
            effect = repetition.design_effect(own, hits - priors[label])
            if chance_of_at_least(int(hits.sum()), len(own), priors[label], effect) < threshold:
                # A sample holds only a part of each group, so the whole set's design effect is larger.
                yield replace(cue, z=cue.z / (1 + (effect - 1) * len(rows) / len(places)) ** 0.5)

    found = [_strongest(passing(label)) for label in range(len(labels))]
    examples = {
        (labels[label], cue.word): int(next(place for place in holding[cue.word] if gold[place] == label))
        for label, cues in enumerate(found)
        for cue in cues[:_WORDS_WITH_EXAMPLES]
    }
    return {name: [asdict(cue) for cue in cues] for name, cues in zip(labels, found, strict=True)}, examples


def _passing_as_rows(cues: Sequence[Cue], prior: float, threshold: float) -> list[Cue]:
    """The words that would pass if all rows were independent. No other word can pass."""
    chances = stats.binom.sf([cue.count - 1 for cue in cues], [cue.total for cue in cues], prior)
    return [cue for cue, chance in zip(cues, chances, strict=True) if chance < threshold]


def _rows_holding(wanted: set[str], rows: Rows, places: np.ndarray) -> dict[str, np.ndarray]:
    """For each wanted word, those of the places whose hypothesis holds it."""
    if not wanted:
        return {}
    found = {word: array("q") for word in wanted}
    texts = (text for batch in batches_at(rows, places, ["hypothesis"]) for text in batch["hypothesis"].to_pylist())
    for place, text in zip(places.tolist(), texts, strict=True):
        for word in terms(text) & wanted:
            found[word].append(place)
    return {word: np.asarray(own) for word, own in found.items()}


def _strongest(cues: Iterable[Cue]) -> list[Cue]:
    """The top cues, less those that only repeat a commoner one above them, as 没吃 and 没跑 repeat 没.

    Of equally strong ones the longest comes first, since a reader knows ไม่ (not) better than its halves.
    """
    listed: dict[str, Cue] = {}
    for cue in sorted(cues, key=lambda cue: (-cue.pmi, -len(words(cue.word)))):
        parts = words(cue.word)
        within = [*parts, *map("".join, pairwise(parts))]
        if len(listed) < TOP_WORDS and not any(part in listed and listed[part].total > cue.total for part in within):
            listed[cue.word] = cue
    return list(listed.values())
