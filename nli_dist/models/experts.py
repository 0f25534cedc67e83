"""Shortcut experts: linear models that see only the surface of a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from scipy.special import log_softmax

from nli_dist.data.artifacts import Artifacts
from nli_dist.data.words import WORDS_VERSION, ngrams
from nli_dist.errors import check_version

HARD_BELOW = 0.35
SAMPLE_ROWS = 200_000
FOLDS = 5
_BUCKETS = 2**18
_UNSEEN_LOGIT = -20.0


class Expert(Protocol):
    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray: ...


def _hashed(texts: Sequence[str], version: int) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        analyzer=partial(ngrams, version=version), n_features=_BUCKETS, binary=True, norm=None, alternate_sign=False
    ).transform(texts)


def _surface(premises: Sequence[str], hypotheses: Sequence[str], version: int) -> Any:
    found = Artifacts.of(premises, hypotheses, version=version)
    return np.column_stack(
        [found.overlap, np.tanh(found.length_difference / 10), found.contiguous, *found.flags().values()]
    )


FEATURES: dict[str, Callable[[Sequence[str], Sequence[str], int], Any]] = {
    "hypothesis": lambda premises, hypotheses, version: _hashed(hypotheses, version),
    "premise": lambda premises, hypotheses, version: _hashed(premises, version),
    "overlap": _surface,
}
"""The linear experts by name. Each is a function from premises, hypotheses and a words version to `features`."""
LINEAR_EXPERTS = FEATURES.keys()


def features(kind: str, premises: Sequence[str], hypotheses: Sequence[str], *, version: int = WORDS_VERSION) -> Any:
    """A matrix, sparse or dense, with a row for each pair."""
    return FEATURES[kind](premises, hypotheses, version)


@dataclass(frozen=True)
class LinearExpert:
    """A logistic regression on one of `FEATURES`."""

    kind: str
    weight: np.ndarray
    bias: np.ndarray
    version: int = WORDS_VERSION
    """The words version that it was fitted with, and goes on reading text with."""

    @staticmethod
    def fit(kind: str, inputs: Any, gold: np.ndarray, n_labels: int, *, version: int = WORDS_VERSION) -> "LinearExpert":
        """`inputs` are `features` of the same `version`. Features seen only once are left out, which makes it quick."""
        from sklearn.linear_model import LogisticRegression

        weight = np.zeros((inputs.shape[1], n_labels), np.float32)
        counts = np.bincount(gold, minlength=n_labels)
        used = np.flatnonzero(np.asarray((inputs != 0).sum(0)).ravel() > 1)
        if np.count_nonzero(counts) < 2 or not len(used):
            return LinearExpert(kind, weight, np.log(counts + 1, dtype=np.float32), version)
        fitted = LogisticRegression(C=0.2, solver="newton-cg", tol=1e-4).fit(inputs[:, used], gold)
        classes = fitted.classes_[-len(fitted.coef_) :]  # with two classes, there are weights for the second alone
        bias = np.where(counts > 0, 0, _UNSEEN_LOGIT).astype(np.float32)
        weight[np.ix_(used, classes)], bias[classes] = fitted.coef_.T, fitted.intercept_
        return LinearExpert(kind, weight, bias, version)

    def predict(self, inputs: Any) -> np.ndarray:
        return log_softmax(inputs @ self.weight + self.bias, axis=1).astype(np.float32)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return self.predict(features(self.kind, premises, hypotheses, version=self.version))

    def to_bytes(self) -> bytes:
        used = np.flatnonzero(self.weight.any(1))
        stored = {
            "features": np.array([len(self.weight)]),
            "used": used,
            "weight": self.weight[used],
            "bias": self.bias,
        }
        return safetensors.numpy.save(stored | {"words_version": np.array([self.version])})

    @staticmethod
    def from_bytes(kind: str, content: bytes) -> "LinearExpert":
        stored = safetensors.numpy.load(content)
        version = int(stored["words_version"][0]) if "words_version" in stored else 1
        if not 1 <= version <= WORDS_VERSION:
            check_version(version, WORDS_VERSION, f"The saved {kind} expert")
        weight = np.zeros((stored["features"][0], len(stored["bias"])), np.float32)
        weight[stored["used"]] = stored["weight"]
        return LinearExpert(kind, weight, stored["bias"], version)


def is_hard(log_probabilities: np.ndarray, gold: np.ndarray, from_model: Sequence[int] | None = None) -> np.ndarray:
    """The rows whose gold label the expert gives less than 0.35. `from_model` merges its labels into the set's."""
    merged = np.arange(log_probabilities.shape[1]) if from_model is None else np.array(from_model)
    return (np.exp(log_probabilities) * (merged == gold[:, None])).sum(1) < HARD_BELOW
