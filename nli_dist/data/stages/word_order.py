"""Derived rows for `data.augment.word_order`: twins with the same words that differ in who does what. They need no
teacher."""

from collections.abc import Sequence

import pyarrow as pa

from nli_dist.data.rows import Rows, sample
from nli_dist.errors import InputError
from nli_dist.labels import NOT_ENTAILMENT, is_nli, listed
from nli_dist.text.phrases import Clause
from nli_dist.text.twins import make_twins
from nli_dist.text.words import looks_english

_JUDGED_ROWS, _LEAST_PLAIN_SHARE = 4000, 0.005
_TOO_FEW = (
    "data.augment.word_order found too few plain sentences, such as 'A man is running', to take its words from. "
    "Mix in a set that has them, such as snli:train, or leave it out."
)


def check(sets: Sequence[Rows], labels: Sequence[str]) -> None:
    """Refuse training data whose labels or language are not suitable for word-order twins."""
    if not is_nli(labels):
        raise InputError(
            f"data.augment.word_order makes rows that are entailed or not, and this run's labels are {listed(labels)}. "
            "If they mean NLI's, rename them with data.labels={A: entailment, ...}."
        )
    samples = [sample(rows, _JUDGED_ROWS, 0, ["premise", "hypothesis"]).to_pydict() for rows in sets]
    english = [texts for texts in samples if looks_english(texts["premise"] + texts["hypothesis"])]
    if not english:
        raise InputError(
            "data.augment.word_order writes English sentences, and the training text does not look English."
        )
    for texts in english:
        plain = sum(Clause.of(text) is not None for text in texts["premise"] + texts["hypothesis"])
        if plain >= _LEAST_PLAIN_SHARE * len(texts["premise"]) and make_twins(
            texts["premise"], texts["hypothesis"], 5, ""
        ):
            return
    raise InputError(_TOO_FEW)


def make(window: pa.Table, count: int, seed: str) -> pa.Table:
    twins = make_twins(window["premise"].to_pylist(), window["hypothesis"].to_pylist(), count // 2, seed)
    if 2 * len(twins) < count:
        raise InputError(_TOO_FEW)
    return pa.Table.from_pylist(
        [
            {"source": each.source, "premise": each.premise, "hypothesis": hypothesis, "label": label}
            for each in twins
            for hypothesis, label in ((each.entailed, "entailment"), (each.not_entailed, NOT_ENTAILMENT))
        ]
    )
