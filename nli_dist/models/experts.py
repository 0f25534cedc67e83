"""Shortcut experts: linear models that see only the surface of a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from scipy.special import log_softmax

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
    shares: np.ndarray | None = None
    """Each label's share of the rows that it was fitted on. Experts of models before format 4 did not record these."""

    @staticmethod
    def fit(kind: str, inputs: Any, gold: np.ndarray, n_labels: int, *, version: int = WORDS_VERSION) -> "LinearExpert":
        """`inputs` are `features` of the same `version`. Features seen only once are left out, which makes it quick."""
        from sklearn.linear_model import LogisticRegression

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
        stored = {
            "features": np.array([len(self.weight)]),
            "used": used,
            "weight": self.weight[used],
            "bias": self.bias,
        }
        if self.shares is not None:
            stored["shares"] = self.shares
        return safetensors.numpy.save(stored | {"words_version": np.array([self.version])})

    @staticmethod
    def from_bytes(kind: str, content: bytes) -> "LinearExpert":
        stored = safetensors.numpy.load(content)
        version = int(stored["words_version"][0]) if "words_version" in stored else 1
        if not 1 <= version <= WORDS_VERSION:
            check_version(version, WORDS_VERSION, f"The saved {kind} expert")
        weight = np.zeros((stored["features"][0], len(stored["bias"])), np.float32)
        weight[stored["used"]] = stored["weight"]
        return LinearExpert(kind, weight, stored["bias"], version, stored.get("shares"))


def label_shares(expert: Expert | None) -> tuple[float, ...] | None:
    """Each label's share of the rows that an expert was fitted on, if that is known.

    A whole model that serves as an expert has the shares of its own expert, which was fitted on the same rows.
    """
    if isinstance(expert, LinearExpert):
        return None if expert.shares is None else tuple(expert.shares.tolist())
    return None if expert is None else label_shares(getattr(expert, "expert", None))


def is_hard(log_probabilities: np.ndarray, possible: np.ndarray, shares: Sequence[float] | None = None) -> np.ndarray:
    """Which rows are hard: the expert finds their label hardly more likely than that label is on any row.

    `possible` is `[rows, labels]`, and true for each of the expert's labels that would be right for a row.
    `shares` are the expert's `label_shares`. Without them, the labels are taken to be equally common.
    """
    usual = np.full(possible.shape[1], 1 / possible.shape[1]) if shares is None else np.array(shares)
    # A label that nearly every row has could never reach the multiple, so the odds are capped just as much from above.
    share = possible @ usual
    threshold = np.minimum(HARD_BELOW * share, 1 - (1 - share) / HARD_BELOW)
    return (np.exp(log_probabilities) * possible).sum(1) < threshold
