"""An exported file, run as its user will run it, beside the model that it came from."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from nli_dist.data.synthetic import generate
from nli_dist.errors import RunError, first_line
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier

Run = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""From a tokenizer's arrays to logits."""

MOST_DIFFERENCE = 1e-4
"""In any probability, in fp32."""
MOST_MEAN_DIFFERENCE = 0.05
"""In int8: of each pair's largest, the mean."""
_ROWS = generate(24, 0)
_PAIRS = [(row["premise"], row["hypothesis"]) for row in _ROWS]
_LONG = " ".join(row["premise"] for row in _ROWS), _ROWS[0]["hypothesis"]
_BATCHES = (_PAIRS[:1], _PAIRS[1:], [_LONG, *_PAIRS[:2]])


def example_inputs(tokenizer: Any) -> dict[str, np.ndarray]:
    return _encoded(tokenizer, [(f"{_PAIRS[0][0]} {_PAIRS[1][0]}", _PAIRS[0][1]), ("A", "B")])


def check_export(model: Classifier, tokenizer: Any, run: Run, precision: str) -> float:
    """Gives the largest difference in a probability, over batches of several shapes."""
    differences = []
    for pairs in _BATCHES:
        wanted = model.probabilities(model.cut_logits(*map(list, zip(*pairs, strict=True))), Debias())
        try:
            found = softmax(run(_encoded(tokenizer, pairs)).astype(np.float64), axis=1)
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            raise RunError(f"The exported model does not run, so nothing was written: {first_line(error)}") from None
        differences += np.abs(found - wanted).max(1).tolist()
    exact = precision == "fp32"
    if not (off := np.max(differences) if exact else np.mean(differences)) <= (
        MOST_DIFFERENCE if exact else MOST_MEAN_DIFFERENCE
    ):
        raise RunError(
            f"The exported model's probabilities differ from this one's by {off:.2g}, so nothing was written."
            + " Export it in fp32." * (not exact)
        )
    return max(differences)


def _encoded(tokenizer: Any, pairs: list[tuple[str, str]]) -> dict[str, np.ndarray]:
    return dict(tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, return_tensors="np"))
