"""Rows with a model's logits. Every score, prediction and comparison is made from a stream of these."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from nli_dist.data.artifacts import Artifacts
from nli_dist.data.corpus import label_indices
from nli_dist.evaluation.debias import Debias, Frontier, Logits
from nli_dist.labels import Alignment


@dataclass(frozen=True)
class Scored:
    """A model's answers for one table of a set's rows. `gold`, `correct` and `frontier` need a labelled set."""

    table: pa.Table
    logits: Logits
    probabilities: np.ndarray
    """Over the model's labels, after `debias`."""
    alignment: Alignment
    debias: Debias = field(default_factory=Debias)
    hard: np.ndarray | None = None

    @cached_property
    def gold(self) -> np.ndarray:
        return label_indices(self.table["label"], self.alignment)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The model's own argmax, merged afterwards where the set has fewer labels."""
        return np.array(self.alignment.from_model)[self.probabilities.argmax(1)]

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.gold

    @cached_property
    def merged(self) -> np.ndarray:
        """The probabilities of the labels that the set is scored in."""
        return self.probabilities @ np.eye(len(self.alignment.labels))[list(self.alignment.from_model)]

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.merged[np.arange(len(self.merged)), self.predicted]

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts.of(self.table["premise"].to_pylist(), self.table["hypothesis"].to_pylist())

    def frontier(self, strengths: Iterable[float] = ()) -> Frontier:
        """At the usual strengths, that of `debias`, and `strengths`. Windows give none: a strength would choose its own."""
        if self.hard is None or self.logits.evidence is not None:
            return Frontier()
        tried = [self.debias.strength, *strengths]
        return Frontier.of(self.logits, self.gold, self.hard, self.alignment.from_model, tried)
