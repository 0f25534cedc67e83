"""Temperature scaling (Guo et al., 2017): one number that divides the logits, so that confidence matches accuracy."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

TEMPERATURES = (0.2, 10.0)


def fit_temperature(logits: np.ndarray, gold: np.ndarray, from_model: Sequence[int]) -> float:
    """The one with the least cross-entropy. `from_model` gives each logit's place among the labels of `gold`.

    As in Platt's method, the targets are a little short of certain, so a few rows that are all right give no extreme value.
    """
    places, labels = np.array(from_model), max(from_model) + 1
    targets = (np.eye(labels)[gold] * len(gold) + 1) / (len(gold) + labels)

    def loss(log_temperature: float) -> float:
        own = log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)
        merged = np.column_stack([logsumexp(own[:, places == label], axis=1) for label in range(labels)])
        return float(-(targets * merged).sum(1).mean())

    best = minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded", options={"xatol": 1e-6})
    return float(f"{np.exp(best.x):.3g}")  # so that the order of a sum, on other workers, changes nothing
