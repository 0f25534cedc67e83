"""Check the texts and options that a caller passes to `predict`, and apply the options to the answers."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

from nli_dist.errors import InputError, suggestion
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.io.readers.values import SURROGATE
from nli_dist.wording import argument

_ON_ERROR = ("raise", "report")


@dataclass(frozen=True)
class AnswerOptions:
    """The options of `predict` that say what to do with unsure answers, and with pairs that cannot be scored."""

    min_confidence: float | None = None
    on_error: str = "raise"

    def __post_init__(self) -> None:
        least: Any = self.min_confidence
        if least is not None and not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise InputError(
                f"{argument('--min-confidence')} must be a probability from 0 to 1, such as 0.8, not {least!r}."
            )
        if self.on_error not in _ON_ERROR:
            raise InputError(
                f"{argument('--on-error')} cannot be {self.on_error!r}. {suggestion(str(self.on_error), _ON_ERROR)}"
            )

    @property
    def reports(self) -> bool:
        return self.on_error == "report"

    def finished(self, verdict: dict[str, Any]) -> dict[str, Any]:
        """Return the answer without its label if it is below `min_confidence`, and with `error` if errors are reported."""
        if verdict["label"] is None:
            return verdict
        unsure = verdict["probabilities"][verdict["label"]] < (self.min_confidence or 0)
        return verdict | ({"label": None} if unsure else {}) | ({"error": None} if self.reports else {})


def failed(problem: str, *, windowed: bool) -> dict[str, Any]:
    """Return the answer for a pair that cannot be scored: the usual keys with the value None, and the reason."""
    keys = ["label", "probabilities", "truncated", *(["evidence"] if windowed else [])]
    return dict.fromkeys(keys) | {"error": problem[0].upper() + problem[1:]}


def listed_texts(texts: Any) -> list[Any]:
    ordered = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Set | Mapping)
    if not ordered or getattr(texts, "ndim", 1) != 1:
        raise InputError(f"Give a list of premises, and a list of as many hypotheses, not a {type(texts).__name__}.")
    return texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)


def text_problem(number: int, premise: Any, hypothesis: Any) -> str | None:
    for side, text in (("premise", premise), ("hypothesis", hypothesis)):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT:
            advice = " `check` takes a list of passages." if isinstance(text, list) else ""
            return f"The {side} of pair {number} must be text of 1 to {MAX_TEXT:,} characters.{advice}"
        if SURROGATE.search(text):
            return f"The {side} of pair {number} is not valid Unicode: it has a lone surrogate."
    return None
