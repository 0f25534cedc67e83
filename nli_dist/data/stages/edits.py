"""Derived rows for `data.augment.edits`: pairs that are one small edit away from a training row, for a teacher to label."""

from collections.abc import Sequence
from random import Random

import pyarrow as pa

from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.errors import InputError
from nli_dist.labels import DROP
from nli_dist.text.edits import edit_pair
from nli_dist.text.lexicon import Lexicon
from nli_dist.text.words import looks_english


def check(sets: Sequence[Rows]) -> None:
    if not any(looks_english(premises + hypotheses) for premises, hypotheses in map(sample_texts, sets)):
        raise InputError("data.augment.edits changes English words, and the training text does not look English.")


def make(window: pa.Table, count: int, seed: str) -> pa.Table:
    """Make `count` rows. An entailed row is edited three times as often as another, since its label is easier to change."""
    premises, hypotheses, labels = (window[name].to_pylist() for name in ("premise", "hypothesis", "label"))
    lexicon, rng = Lexicon.of(premises + hypotheses), Random(seed)
    order = [row for row, label in enumerate(labels) for _ in range(3 if label == "entailment" else 1)]
    rng.shuffle(order)
    rows = []
    for number in range(count):
        row = order[number % len(order)]
        premise, hypothesis = edit_pair(premises[row], hypotheses[row], labels[row] == "entailment", lexicon, rng)
        rows.append({"source": row, "premise": premise, "hypothesis": hypothesis, "label": DROP})
    return pa.Table.from_pylist(rows)
