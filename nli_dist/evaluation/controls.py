"""A part of a set beside the other rows of the same labels, so that a model's taste for a label explains no difference.

Every argument is a confusion matrix, with a row for each gold label.
"""

import numpy as np

from nli_dist.evaluation.chance import chance_of_excess
from nli_dist.evaluation.scores import Accuracy, Contrast


def matched_accuracy(part: np.ndarray, rest: np.ndarray) -> Accuracy:
    """The accuracy on `rest`, with each label weighted by its rows in `part`."""
    found = _contrast(part.diagonal(), part.sum(1), rest.diagonal(), rest.sum(1))
    return Accuracy(n=found.control_n, accuracy=found.control)


def errors_contrast(part: np.ndarray, rest: np.ndarray) -> Contrast:
    """How often each is answered wrongly."""
    return _contrast(part.sum(1) - part.diagonal(), part.sum(1), rest.sum(1) - rest.diagonal(), rest.sum(1))


def pull_contrast(part: np.ndarray, rest: np.ndarray, label: int) -> Contrast:
    """How often each is answered with `label`, among the rows that have another."""
    part, rest = np.delete(part, label, 0), np.delete(rest, label, 0)
    return _contrast(part[:, label], part.sum(1), rest[:, label], rest.sum(1))


def _contrast(*counts: np.ndarray) -> Contrast:
    """A label that only one side has is left out."""
    both = (counts[1] > 0) & (counts[3] > 0)
    hits, rows, other_hits, other_rows = (each[both] for each in counts)
    if not both.any():
        return Contrast(n=0, rate=None, control_n=0, control=None, chance=1.0)
    return Contrast(
        n=int(rows.sum()),
        rate=float(hits.sum() / rows.sum()),
        control_n=int(other_rows.sum()),
        control=float(np.average(other_hits / other_rows, weights=rows)),
        chance=chance_of_excess(hits.tolist(), rows.tolist(), other_hits.tolist(), other_rows.tolist()),
    )
