"""Shortcut experts: linear models that see only surface features of a pair, such as the words of its hypothesis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from scipy.special import log_softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

from nli_dist.errors import check_version
from nli_dist.text.artifacts import Artifacts
from nli_dist.text.words import WORDS_VERSION, ngrams

HARD_BELOW = 1.05
"""A row is hard if the expert gives its label less than this many times the label's share: 0.35 for three even labels."""
SAMPLE_ROWS = 200_000
FOLDS = 5
_BUCKETS = 2**18
_UNSEEN_LOGIT = -20.0


class Expert(Protocol):
    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray: ...


def _hashed(texts: Sequence[str], version: int) -> Any:
    return HashingVectorizer(
        analyzer=partial(ngrams, version=version), n_features=_BUCKETS, binary=True, norm=None, alternate_sign=False
    ).transform(texts)


def _surface(premises: Sequence[str], hypotheses: Sequence[str], version: int) -> Any:
    surface = Artifacts.of(premises, hypotheses, version=version)
    length = np.tanh(surface.length_difference / 10)
    return np.column_stack([surface.overlap, length, surface.contiguous, *surface.flags().values()])


FEATURES: dict[str, Callable[[Sequence[str], Sequence[str], int], Any]] = {
    "hypothesis": lambda premises, hypotheses, version: _hashed(hypotheses, version),
    "premise": lambda premises, hypotheses, version: _hashed(premises, version),
    "overlap": _surface,
}
"""The feature function of each linear expert. It takes premises, hypotheses and the version of word splitting."""


def features(kind: str, premises: Sequence[str], hypotheses: Sequence[str], *, version: int = WORDS_VERSION) -> Any:
    """Return a sparse or dense feature matrix with a row for each pair."""
    return FEATURES[kind](premises, hypotheses, version)


@dataclass(frozen=True)
class LinearExpert:
    """A logistic regression on one of `FEATURES`."""

    kind: str
    weight: np.ndarray
    bias: np.ndarray
    version: int = WORDS_VERSION
    """The version of word splitting that the expert was fitted with, and that it must keep using."""
    shares: np.ndarray | None = None
    """Each label's share of the training rows. It is None for the expert of a model before format 4."""

    @staticmethod
    def fit(kind: str, inputs: Any, gold: np.ndarray, n_labels: int, *, version: int = WORDS_VERSION) -> "LinearExpert":
        """Fit an expert on `features` of the same `version`. Features that occur only once are left out, for speed."""
        weight = np.zeros((inputs.shape[1], n_labels), np.float32)
        counts = np.bincount(gold, minlength=n_labels)
        shares = (counts + 1) / (counts + 1).sum()
        used = np.flatnonzero(np.asarray((inputs != 0).sum(0)).ravel() > 1)
        if np.count_nonzero(counts) < 2 or not len(used):
            return LinearExpert(kind, weight, np.log(counts + 1, dtype=np.float32), version, shares)
        fitted = LogisticRegression(C=0.2, solver="newton-cg", tol=1e-4).fit(inputs[:, used], gold)
        classes = fitted.classes_[-len(fitted.coef_) :]  # with two classes, there are weights for the second alone
        bias = np.where(counts > 0, 0, _UNSEEN_LOGIT).astype(np.float32)
        weight[np.ix_(used, classes)], bias[classes] = fitted.coef_.T, fitted.intercept_
        return LinearExpert(kind, weight, bias, version, shares)

    def predict(self, inputs: Any) -> np.ndarray:
        return log_softmax(inputs @ self.weight + self.bias, axis=1).astype(np.float32)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return self.predict(features(self.kind, premises, hypotheses, version=self.version))

    def to_bytes(self) -> bytes:
        used = np.flatnonzero(self.weight.any(1))
        stored = {"used": used, "weight": self.weight[used], "bias": self.bias}
        stored |= {"features": np.array([len(self.weight)]), "words_version": np.array([self.version])}
        return safetensors.numpy.save(stored if self.shares is None else stored | {"shares": self.shares})

    @staticmethod
    def from_bytes(kind: str, content: bytes) -> "LinearExpert":
        stored = safetensors.numpy.load(content)
        version = int(stored["words_version"][0]) if "words_version" in stored else 1
        check_version(version, WORDS_VERSION, f"The saved {kind} expert")
        weight = np.zeros((stored["features"][0], len(stored["bias"])), np.float32)
        weight[stored["used"]] = stored["weight"]
        return LinearExpert(kind, weight, stored["bias"], version, stored.get("shares"))


def label_shares(expert: Expert | None) -> tuple[float, ...] | None:
    """Return each label's share of the rows that an expert was fitted on, or None if that is not known.

    For a neural model that serves as an expert, the shares come from its linear expert, which saw the same rows.
    """
    if isinstance(expert, LinearExpert):
        return None if expert.shares is None else tuple(expert.shares.tolist())
    return None if expert is None else label_shares(getattr(expert, "expert", None))


def is_hard(log_probabilities: np.ndarray, possible: np.ndarray, shares: Sequence[float] | None = None) -> np.ndarray:
    """Return which rows are hard: the expert gives their gold label little more probability than its base rate.

    `possible` is a `[rows, labels]` mask of the correct labels. `shares` are the base rates, which default to uniform.
    """
    base_rates = np.full(possible.shape[1], 1 / possible.shape[1]) if shares is None else np.array(shares)
    # For a very common label, the multiple of its share can exceed 1, so the same margin is also applied from above.
    share = possible @ base_rates
    threshold = np.minimum(HARD_BELOW * share, 1 - (1 - share) / HARD_BELOW)
    return (np.exp(log_probabilities) * possible).sum(1) < threshold
