"""The logits and the expert of a model in which the user gave several labels the same name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nli_dist.models.experts import Expert


def merge_logits(logits: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """Merge the columns of logits that have the same index in `places`, so that their probabilities are summed."""
    shared = [np.equal(places, place) for place in range(max(places) + 1)]
    return np.stack([np.logaddexp.reduce(logits[:, columns], axis=1) for columns in shared], axis=1)


@dataclass(frozen=True)
class MergedExpert:
    """An expert whose labels are merged in the same way as those of its model."""

    expert: Expert
    places: tuple[int, ...]

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return merge_logits(self.expert.log_probabilities(premises, hypotheses), self.places)
