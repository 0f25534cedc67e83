"""Shortcut experts: linear models that see only the surface of a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from scipy.special import log_softmax

from nli_dist.data.artifacts import Artifacts
from nli_dist.data.words import words

HARD_BELOW = 0.35
SAMPLE_ROWS = 200_000
FOLDS = 5
_BUCKETS = 2**18
_UNSEEN_LOGIT = -20.0


class Expert(Protocol):
    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray: ...


def _ngrams(text: str) -> list[str]:
    found = words(text)
    return [*found, *map(" ".join, zip(found, found[1:], strict=False))]  # noqa: RUF007


def _hashed(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        analyzer=_ngrams, n_features=_BUCKETS, binary=True, norm=None, alternate_sign=False
    ).transform(texts)


def _surface(premises: Sequence[str], hypotheses: Sequence[str]) -> Any:
    found = Artifacts.of(premises, hypotheses)
    return np.column_stack(
        [found.overlap, np.tanh(found.length_difference / 10), found.contiguous, *found.flags().values()]
    )


_FEATURES: dict[str, Callable[[Sequence[str], Sequence[str]], Any]] = {
    "hypothesis": lambda premises, hypotheses: _hashed(hypotheses),
    "premise": lambda premises, hypotheses: _hashed(premises),
    "overlap": _surface,
}
LINEAR_EXPERTS = tuple(_FEATURES)


def features(kind: str, premises: Sequence[str], hypotheses: Sequence[str]) -> Any:
    """A matrix, sparse or dense, with a row for each pair."""
    return _FEATURES[kind](premises, hypotheses)


@dataclass(frozen=True)
class LinearExpert:
    kind: str
    weight: np.ndarray
    bias: np.ndarray

    @staticmethod
    def fit(kind: str, inputs: Any, gold: np.ndarray, n_labels: int) -> "LinearExpert":
        """Logistic regression on `features`. Features seen only once are left out, which makes it quick."""
        from sklearn.linear_model import LogisticRegression

        weight = np.zeros((inputs.shape[1], n_labels), np.float32)
        counts = np.bincount(gold, minlength=n_labels)
        used = np.flatnonzero(np.asarray((inputs != 0).sum(0)).ravel() > 1)
        if np.count_nonzero(counts) < 2 or not len(used):
            return LinearExpert(kind, weight, np.log(counts + 1, dtype=np.float32))
        fitted = LogisticRegression(C=0.2, solver="newton-cg", tol=1e-4).fit(inputs[:, used], gold)
        classes = fitted.classes_[-len(fitted.coef_) :]  # with two classes, there are weights for the second alone
        bias = np.where(counts > 0, 0, _UNSEEN_LOGIT).astype(np.float32)
        weight[np.ix_(used, classes)], bias[classes] = fitted.coef_.T, fitted.intercept_
        return LinearExpert(kind, weight, bias)

    def predict(self, inputs: Any) -> np.ndarray:
        return log_softmax(inputs @ self.weight + self.bias, axis=1).astype(np.float32)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return self.predict(features(self.kind, premises, hypotheses))

    def to_bytes(self) -> bytes:
        used = np.flatnonzero(self.weight.any(1))
        return safetensors.numpy.save(
            {"features": np.array([len(self.weight)]), "used": used, "weight": self.weight[used], "bias": self.bias}
        )

    @staticmethod
    def from_bytes(kind: str, content: bytes) -> "LinearExpert":
        stored = safetensors.numpy.load(content)
        weight = np.zeros((stored["features"][0], len(stored["bias"])), np.float32)
        weight[stored["used"]] = stored["weight"]
        return LinearExpert(kind, weight, stored["bias"])


def is_hard(log_probabilities: np.ndarray, gold: np.ndarray, from_model: Sequence[int] | None = None) -> np.ndarray:
    """The rows whose gold label the expert gives less than 0.35. `from_model` merges its labels into the set's."""
    merged = np.arange(log_probabilities.shape[1]) if from_model is None else np.array(from_model)
    return (np.exp(log_probabilities) * (merged == gold[:, None])).sum(1) < HARD_BELOW
