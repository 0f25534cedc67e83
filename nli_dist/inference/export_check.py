"""Check an exported model: run it as a user would, and compare its probabilities with those of the original."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from nli_dist.data.synthetic import generate
from nli_dist.errors import RunError, first_line
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier

Run = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""A function from a tokenizer's output to logits."""

MOST_DIFFERENCE = 1e-4
"""The largest difference in any probability that an fp32 export may have."""
MOST_MEAN_DIFFERENCE = 0.05
"""The limit for an int8 export. It applies to the mean, over the pairs, of each pair's largest difference."""
_ROWS = generate(24, 0)
_PAIRS = [(row["premise"], row["hypothesis"]) for row in _ROWS]
_LONG = " ".join(row["premise"] for row in _ROWS), _ROWS[0]["hypothesis"]
_BATCHES = (_PAIRS[:1], _PAIRS[1:], [_LONG, *_PAIRS[:2]])


def example_inputs(tokenizer: Any) -> dict[str, np.ndarray]:
    return _encoded(tokenizer, [(f"{_PAIRS[0][0]} {_PAIRS[1][0]}", _PAIRS[0][1]), ("A", "B")])


def check_export(model: Classifier, tokenizer: Any, run: Run, precision: str) -> float:
    """Compare the two models on batches of several shapes, and return the largest difference in a probability."""
    differences = []
    for pairs in _BATCHES:
        expected = model.probabilities(model.logits(*map(list, zip(*pairs, strict=True))), Debias())
        try:
            exported = softmax(run(_encoded(tokenizer, pairs)).astype(np.float64), axis=1)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise RunError(f"The exported model does not run, so nothing was written: {first_line(error)}") from None
        differences += np.abs(exported - expected).max(1).tolist()
    exact = precision == "fp32"
    gap, limit = (np.max(differences), MOST_DIFFERENCE) if exact else (np.mean(differences), MOST_MEAN_DIFFERENCE)
    if np.isnan(gap) or gap > limit:
        advice = "" if exact else " Export it in fp32."
        raise RunError(
            f"The exported model's probabilities differ from this one's by {gap:.2g}, so nothing was written.{advice}"
        )
    return max(differences)


def _encoded(tokenizer: Any, pairs: list[tuple[str, str]]) -> dict[str, np.ndarray]:
    return dict(tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, return_tensors="np"))
