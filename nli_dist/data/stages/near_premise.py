"""Derived rows for `data.augment.near_premise`: a hypothesis with another, similar premise, for a teacher to label.

The hypothesis is unchanged but the label may differ, so a model must read the premise to get both rows right.
"""

import math
import random
from collections import defaultdict

import numpy as np
import pyarrow as pa

from nli_dist.errors import InputError
from nli_dist.labels import DROP
from nli_dist.text.words import terms

NEAREST = 5
_ROWS_AT_ONCE = 256


def make(window: pa.Table, count: int, seed: str) -> pa.Table:
    """Make `count` rows. Every hypothesis is used once before any is used again, with another of its nearest premises."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # It is slow to import, and most runs skip this.

    rng, hypotheses = random.Random(seed), window["hypothesis"].to_pylist()
    encoded = window["premise"].combine_chunks().dictionary_encode()
    premises, premises_of = encoded.dictionary.to_pylist(), defaultdict[str, set[int]](set)
    for hypothesis, premise in zip(hypotheses, encoded.indices.to_pylist(), strict=True):
        premises_of[hypothesis].add(premise)
    usable = [row for row, hypothesis in enumerate(hypotheses) if len(premises_of[hypothesis]) < len(premises)]
    if not usable:
        raise InputError("data.augment.near_premise needs more premises: every hypothesis already has all of them.")
    sources = rng.sample(usable, min(count, len(usable)))

    vectorizer = TfidfVectorizer(analyzer=lambda text: sorted(terms(text)) or [""], dtype=np.float32)
    candidates, nearest = vectorizer.fit_transform(premises).T.tocsr(), []
    for start in range(0, len(sources), _ROWS_AT_ONCE):
        texts = [hypotheses[row] for row in sources[start : start + _ROWS_AT_ONCE]]
        for text, similarity in zip(texts, (vectorizer.transform(texts) @ candidates).toarray(), strict=True):
            similarity[list(premises_of[text])] = -1
            found = _highest(similarity, min(NEAREST, len(premises) - len(premises_of[text])))
            nearest.append(rng.sample(found, len(found)))

    pairs = [
        (row, near[turn % len(near)])
        for turn in range(math.ceil(count / len(sources)))
        for row, near in zip(sources, nearest, strict=True)
    ]
    return pa.Table.from_pylist(
        [
            {"source": row, "premise": premises[premise], "hypothesis": hypotheses[row], "label": DROP}
            for row, premise in pairs[:count]
        ]
    )


def _highest(values: np.ndarray, count: int) -> list[int]:
    """Return the positions of the highest values. Ties go to the earliest, whereas `argpartition` depends on the CPU."""
    (enough,) = np.nonzero(values >= np.partition(values, -count)[-count])
    return enough[np.argsort(-values[enough], kind="stable")[:count]].tolist()
