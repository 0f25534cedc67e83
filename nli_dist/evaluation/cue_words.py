"""Find the cue words in a set's hypotheses: the words that give the label away."""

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
from nli_dist.evaluation.significance import SIGNIFICANCE_LEVEL, binomial_p_value
from nli_dist.text.words import Cue, WordCounts, terms, words

TOP_WORDS = 15
_WORDS_WITH_EXAMPLES = 2


def cue_words(
    rows: Rows, places: np.ndarray, counts: WordCounts, labels: Sequence[str], gold: np.ndarray, repetition: Repetition
) -> tuple[dict[str, list[dict[str, Any]]], dict[tuple[str, str], int]]:
    """Return each label's strongest cue words, and the index of an example row for the first few, by label and word.

    A word must pass an exact test that allows for repeated texts, and for the number of words and labels that are tested.
    `counts` cover the whole set, but the test uses the sample at `places`, which are row indices in ascending order.
    """
    ranked, priors = counts.cues(), np.array(counts.rows) / len(rows)
    threshold = SIGNIFICANCE_LEVEL / max(1, sum(map(len, ranked)))
    candidates = [_passing_as_rows(cues, prior, threshold) for cues, prior in zip(ranked, priors, strict=True)]
    holding = _rows_holding({cue.word for cues in candidates for cue in cues}, rows, places)

    def passing(label: int) -> Iterator[Cue]:
        for cue in candidates[label]:
            with_word = holding[cue.word]
            hits = gold[with_word] == label
            effect = repetition.design_effect(with_word, hits - priors[label])
            if binomial_p_value(int(hits.sum()), len(with_word), priors[label], effect) < threshold:
                # A sample holds only a part of each group, so the whole set's design effect is larger.
                yield replace(cue, z=cue.z / (1 + (effect - 1) * len(rows) / len(places)) ** 0.5)

    strongest = [_strongest(passing(label)) for label in range(len(labels))]
    examples = {
        (labels[label], cue.word): int(next(place for place in holding[cue.word] if gold[place] == label))
        for label, cues in enumerate(strongest)
        for cue in cues[:_WORDS_WITH_EXAMPLES]
    }
    return {name: [asdict(cue) for cue in cues] for name, cues in zip(labels, strongest, strict=True)}, examples


def _passing_as_rows(cues: Sequence[Cue], prior: float, threshold: float) -> list[Cue]:
    """Return the words that would be significant if all rows were independent. No other word can be significant."""
    p_values = stats.binom.sf([cue.count - 1 for cue in cues], [cue.total for cue in cues], prior)
    return [cue for cue, p_value in zip(cues, p_values, strict=True) if p_value < threshold]


def _rows_holding(wanted: set[str], rows: Rows, places: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each wanted word, the indices in `places` of the rows whose hypothesis contains it."""
    if not wanted:
        return {}
    by_word = {word: array("q") for word in wanted}
    texts = (text for batch in batches_at(rows, places, ["hypothesis"]) for text in batch["hypothesis"].to_pylist())
    for place, text in zip(places.tolist(), texts, strict=True):
        for word in terms(text) & wanted:
            by_word[word].append(place)
    return {word: np.asarray(indices) for word, indices in by_word.items()}


def _strongest(cues: Iterable[Cue]) -> list[Cue]:
    """Return the top cues, without those that contain a commoner cue that ranks higher, as 没吃 and 没跑 contain 没.

    Among equally strong cues the longest comes first, since a reader knows ไม่ (not) better than its halves.
    """
    listed: dict[str, Cue] = {}
    for cue in sorted(cues, key=lambda cue: (-cue.pmi, -len(words(cue.word)))):
        parts = words(cue.word)
        within = [*parts, *map("".join, pairwise(parts))]
        if len(listed) < TOP_WORDS and not any(part in listed and listed[part].total > cue.total for part in within):
            listed[cue.word] = cue
    return list(listed.values())
