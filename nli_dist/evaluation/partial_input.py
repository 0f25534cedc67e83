"""Measure partial-input baselines: linear models that read only the premise, or only the hypothesis."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from nli_dist.data.corpus import label_indices
from nli_dist.data.groups import Groups, shuffled_keys
from nli_dist.data.rows import Rows
from nli_dist.data.samples import batches, batches_at, limit_to_bytes
from nli_dist.errors import InputError
from nli_dist.evaluation.intervals import accuracy_design_effect, group_numbers, wilson
from nli_dist.evaluation.significance import SIGNIFICANCE_LEVEL, SINGLE_TEST_LEVEL, binomial_p_value
from nli_dist.labels import align
from nli_dist.models.expert_cache import text_predictor
from nli_dist.models.experts import LinearExpert, features

TEXTS = ("hypothesis", "premise")
SAMPLE_BYTES = 7_000_000
"""A model is fitted on at most this much text, which is that of 100,000 short sentences."""
_FOLDS = 8
_DOCUMENT_FEATURES, _DOCUMENT_FOLDS = 500, 3
"""Texts that average more than this many n-grams are slow to fit on, so they get fewer folds."""
_ENOUGH_GROUPS = 500


@dataclass(frozen=True)
class TextSample:
    """The n-gram features of either the premises or the hypotheses of a sample of a set's rows."""

    text: str
    labels: Sequence[str]
    places: np.ndarray
    """The indices of the sampled rows in the set, in ascending order."""
    inputs: Any
    gold: np.ndarray
    keys: np.ndarray

    @staticmethod
    def of(
        text: str, rows: Rows, drawn: np.ndarray, labels: Sequence[str], gold: np.ndarray, keys: np.ndarray
    ) -> "TextSample":
        """Sample from `drawn`, which are row indices in random order. `gold` and the group `keys` cover the whole set."""
        places = np.sort(limit_to_bytes(rows, drawn, [text], SAMPLE_BYTES))
        texts = (batch[text].to_pylist() for batch in batches_at(rows, places, [text]))
        inputs = sparse.vstack([features(text, part, part).astype(np.float32) for part in texts], "csr")
        return TextSample(text, labels, places, inputs, gold[places].astype(int), keys[places])

    def fit(self) -> LinearExpert:
        return LinearExpert.fit(self.text, self.inputs, self.gold, len(self.labels))

    def held_out(self) -> tuple[dict[str, Any] | None, np.ndarray]:
        """Return the scores on held-out groups, and for each row 1 if it is correct, 0 if wrong, or NaN if not held out.

        One fold of the groups is held out. In a small set, more folds are held out in turn until enough groups are
        scored.
        """
        groups = np.unique(shuffled_keys(self.keys, 0), return_inverse=True)[1]
        most = _DOCUMENT_FOLDS if self.inputs.nnz > _DOCUMENT_FEATURES * len(groups) else _FOLDS
        folds, right = min(most, int(groups.max()) + 1), np.full(len(groups), np.nan)
        if folds < 2:
            return None, right
        scored, turns = np.zeros(len(groups), bool), 0
        while turns < folds and len(np.unique(groups[scored])) < _ENOUGH_GROUPS:
            held = groups % folds == turns
            expert = LinearExpert.fit(self.text, self.inputs[~held], self.gold[~held], len(self.labels))
            right[held] = expert.predict(self.inputs[held]).argmax(1) == self.gold[held]
            scored, turns = scored | held, turns + 1
        # Folds that trained one another's models are not independent. With all of them, the variance can double.
        inflation = 1 + (turns - 1) / (folds - 1)
        return _scores(right[scored] == 1, self.gold[scored], self.keys[scored], SIGNIFICANCE_LEVEL, inflation), right


def scores_on(other: Rows, experts: Sequence[LinearExpert], labels: Sequence[str]) -> dict[str, Any]:
    """Return each expert's scores on another set, leaving out the rows whose label the experts do not have.

    If either set has two labels, both are scored as entailed or not. If fewer than two labels remain, the scores are
    None.
    """
    known = _known_labels(labels, other)
    alignment = align(labels, known)
    if len({alignment.index(name) for name in known}) < 2:
        return {f"{expert.kind}_only": None for expert in experts}
    groups, merge = Groups.of([other]), np.eye(len(alignment.labels))[list(alignment.from_model)]
    parts = []
    for batch in batches(table.filter(pc.is_in(table["label"], pa.array(known))) for table in other.shards):
        answers = ((np.exp(text_predictor(expert)(batch)) @ merge).argmax(1).astype(np.int8) for expert in experts)
        parts.append((groups.keys(batch), label_indices(batch["label"], alignment).astype(np.int8), *answers))
    keys, gold, *answered = map(np.concatenate, zip(*parts, strict=True))
    # A score is significant here when its 95% interval is above the majority baseline, as the user asked for this test.
    scores = (_scores(predicted == gold, gold, keys, SINGLE_TEST_LEVEL / 2) for predicted in answered)
    keyed = zip((f"{expert.kind}_only" for expert in experts), scores, strict=True)
    return {key: each | {"labels": list(alignment.labels)} for key, each in keyed}


def _known_labels(labels: Sequence[str], other: Rows) -> list[str]:
    known = []
    for name in other.label_counts:
        with suppress(InputError):
            align(labels, [name])
            known.append(name)
    return known


def _scores(
    correct: np.ndarray, gold: np.ndarray, keys: np.ndarray, level: float, inflation: float = 1.0
) -> dict[str, Any]:
    """Return the accuracy, and test whether it beats the majority label of the same rows."""
    rows, hits, majority = len(correct), int(correct.sum()), float(np.bincount(gold).max() / len(gold))
    effect = inflation * accuracy_design_effect(correct, group_numbers(keys))
    p_value = binomial_p_value(hits, rows, majority, effect)
    return {
        "n": rows,
        "groups": len(np.unique(keys)),
        "accuracy": hits / rows,
        "interval": list(wilson(hits / effect, rows / effect)),
        "majority": majority,
        "p_value": p_value,
        "significant": p_value < level,
    }
