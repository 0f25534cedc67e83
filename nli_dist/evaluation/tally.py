"""A set's scores, kept as counts. Tallies of a set's parts add up to the whole's, so scoring streams and splits exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from nli_dist.data.artifacts import ARTIFACTS, Artifacts
from nli_dist.evaluation.debias import Frontier, robust_accuracy
from nli_dist.evaluation.intervals import wilson
from nli_dist.labels import Alignment

CALIBRATION_BINS = 10
LENGTH_BUCKETS = {"0-5": 0, "6-10": 6, "11-15": 11, "16+": 16}
HYPOTHESIS_BUCKETS = {"1-5": 0, "6-12": 6, "13+": 13}


@dataclass(frozen=True)
class Scored:
    """A model's answers for some rows of a set, and what is known of those rows."""

    alignment: Alignment
    probabilities: np.ndarray
    """Over the model's labels."""
    gold: np.ndarray
    artifacts: Artifacts
    hard: np.ndarray | None = None
    slices: Mapping[str, np.ndarray] = field(default_factory=dict)
    frontier: Frontier = field(default_factory=Frontier)
    truncated: int = 0

    @cached_property
    def predicted(self) -> np.ndarray:
        """The model's own argmax, merged afterwards where the set has fewer labels."""
        return np.array(self.alignment.from_model)[self.probabilities.argmax(1)]

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.gold

    @cached_property
    def merged_probabilities(self) -> np.ndarray:
        return self.probabilities @ np.eye(len(self.alignment.labels))[list(self.alignment.from_model)]


@dataclass
class Tally:
    alignment: Alignment
    counts: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict)
    frontier: Frontier = field(default_factory=Frontier)

    def add(self, scored: Scored) -> None:
        self._merge(_count(scored))
        self.frontier += scored.frontier

    def __iadd__(self, other: "Tally") -> Self:
        self._merge(other.counts)
        self.frontier += other.frontier
        return self

    def _merge(self, counts: Mapping[tuple[str, ...], np.ndarray]) -> None:
        for key, values in counts.items():
            self.counts[key] = self.counts.get(key, 0) + values

    def scores(self, aligned_labels: Mapping[str, str] | None = None) -> dict[str, Any]:
        """`aligned_labels` gives each artifact's usual label in the training data; without it, this set's is used."""
        labels, confusion = self.alignment.labels, self.counts["all",]
        overall = _accuracy(confusion)
        scores = {**overall, "interval": list(wilson(int(confusion.trace()), overall["n"]))}
        if ("hard",) in self.counts:
            hard = _accuracy(self.counts["hard",])
            scores |= {"hard": hard, "robust_accuracy": robust_accuracy(overall["accuracy"], hard["accuracy"])}
        slices: dict[str, dict[str, Any]] = {}
        for kind, *path in sorted(self.counts):
            if kind == "slice":
                slices.setdefault(path[0], {})[path[1]] = _by_label(self.counts[kind, *path], labels)
        return scores | {
            "truncated": int(self.counts["truncated",]),
            "labels": _label_scores(confusion, labels),
            "confusion": confusion.tolist(),
            "high_overlap_confusion": self.counts["artifact", "overlap"].tolist(),
            "errors": _transitions(confusion, labels),
            "calibration": _calibration(self.counts["calibration",]),
            "artifacts": {name: self._artifact(name, aligned_labels) for name in ARTIFACTS},
            "no_artifact": _accuracy(self.counts["artifact", "none"]),
            "length_buckets": {name: _accuracy(self.counts["length", name]) for name in LENGTH_BUCKETS},
            "hypothesis_length": {
                name: _confidence(self.counts["confidence", name], labels) for name in HYPOTHESIS_BUCKETS
            },
            "slices": slices,
            "frontier": self.frontier.to_json(),
        }

    def _artifact(self, name: str, aligned_labels: Mapping[str, str] | None) -> dict[str, Any]:
        confusion = self.counts["artifact", name]
        known = aligned_labels is not None and name in aligned_labels
        usual = (
            self.alignment.index(aligned_labels[name]) if aligned_labels and known else int(confusion.sum(1).argmax())
        )
        aligned = np.zeros_like(confusion)
        aligned[usual] = confusion[usual]
        parts = {"aligned": _accuracy(aligned), "conflicting": _accuracy(confusion - aligned)}
        return {**_accuracy(confusion), "aligned_label": self.alignment.labels[usual], **parts}


def _count(scored: Scored) -> dict[tuple[str, ...], np.ndarray]:
    n_labels = len(scored.alignment.labels)
    cells = scored.gold * n_labels + scored.predicted
    flags = scored.artifacts.flags()
    subsets: dict[tuple[str, ...], np.ndarray] = {("all",): np.ones(len(cells), bool)}
    subsets |= {("artifact", name): flag for name, flag in flags.items()}
    subsets["artifact", "none"] = ~np.any(list(flags.values()), axis=0)
    subsets |= {
        ("length", name): rows for name, rows in _buckets(np.abs(scored.artifacts.length_difference), LENGTH_BUCKETS)
    }
    if scored.hard is not None:
        subsets["hard",] = scored.hard
    for column, values in scored.slices.items():
        subsets |= {("slice", column, str(value)): values == value for value in np.unique(values)}
    counts = {
        key: np.bincount(cells[rows], minlength=n_labels**2).reshape(n_labels, -1) for key, rows in subsets.items()
    }

    confidence = scored.merged_probabilities[np.arange(len(cells)), scored.predicted]
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    sums = [np.bincount(bins, weights, CALIBRATION_BINS) for weights in (None, confidence, scored.correct)]
    counts["truncated",] = np.array(scored.truncated)
    counts["calibration",] = np.column_stack(sums)
    per_row = np.column_stack([np.ones(len(cells)), confidence, scored.correct, scored.merged_probabilities])
    for name, rows in _buckets(scored.artifacts.hypothesis_length, HYPOTHESIS_BUCKETS):
        counts["confidence", name] = per_row[rows].sum(0)
    return counts


def _buckets(values: np.ndarray, lower_edges: Mapping[str, int]) -> list[tuple[str, np.ndarray]]:
    bucket = np.digitize(values, list(lower_edges.values())) - 1
    return [(name, bucket == number) for number, name in enumerate(lower_edges)]


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _accuracy(confusion: np.ndarray) -> dict[str, Any]:
    return {"n": int(confusion.sum()), "accuracy": _ratio(confusion.trace(), confusion.sum())}


def _by_label(confusion: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    rows = confusion.sum(1)
    each = {name: {"n": int(rows[k]), "accuracy": _ratio(confusion[k, k], rows[k])} for k, name in enumerate(labels)}
    return {**_accuracy(confusion), "labels": each}


def _label_scores(confusion: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    gold, predicted, right = confusion.sum(1), confusion.sum(0), confusion.diagonal()
    return {
        name: {
            "n": int(gold[k]),
            "precision": _ratio(right[k], predicted[k]),
            "recall": _ratio(right[k], gold[k]),
            "f1": _ratio(2 * right[k], gold[k] + predicted[k]),
        }
        for k, name in enumerate(labels)
    }


def _transitions(confusion: np.ndarray, labels: Sequence[str]) -> list[dict[str, Any]]:
    errors = confusion - np.diag(confusion.diagonal())
    found = [
        {"gold": labels[g], "predicted": labels[p], "n": int(errors[g, p]), "share": _ratio(errors[g, p], errors.sum())}
        for g, p in np.argwhere(errors)
    ]
    return sorted(found, key=lambda error: -error["n"])


def _calibration(sums: np.ndarray) -> dict[str, Any]:
    bins = [{"n": int(n), "confidence": _ratio(sure, n), "accuracy": _ratio(right, n)} for n, sure, right in sums]
    return {"expected_error": _ratio(np.abs(sums[:, 1] - sums[:, 2]).sum(), sums[:, 0].sum()), "bins": bins}


def _confidence(sums: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    n, sure, right, *by_label = sums
    mean = {name: _ratio(total, n) for name, total in zip(labels, by_label, strict=True)}
    return {"n": int(n), "confidence": _ratio(sure, n), "accuracy": _ratio(right, n), "probabilities": mean}
