"""What a caller gives `predict`, checked: the texts, and what to do about doubtful answers and unusable pairs."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

from nli_dist.errors import InputError, suggestion
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.io.readers.values import SURROGATE

_ON_ERROR = ("raise", "report")


@dataclass(frozen=True)
class Answering:
    min_confidence: float | None = None
    on_error: str = "raise"

    def __post_init__(self) -> None:
        least: Any = self.min_confidence
        if least is not None and not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise InputError(f"The least confidence is a probability from 0 to 1, such as 0.8, not {least!r}.")
        if self.on_error not in _ON_ERROR:
            raise InputError(f"--on-error cannot be {self.on_error!r}. {suggestion(str(self.on_error), _ON_ERROR)}")

    @property
    def reports(self) -> bool:
        return self.on_error == "report"

    def finished(self, verdict: dict[str, Any]) -> dict[str, Any]:
        unsure = max(verdict["probabilities"].values()) < (self.min_confidence or 0)
        return verdict | ({"label": None} if unsure else {}) | ({"error": None} if self.reports else {})


def failed(problem: str, *, windowed: bool) -> dict[str, Any]:
    """The answer for a pair that cannot be scored. It has the keys of any other."""
    keys = ["label", "probabilities", "truncated", *["evidence"] * windowed]
    return dict.fromkeys(keys) | {"error": problem[0].upper() + problem[1:]}


def listed_texts(given: Any) -> list[Any]:
    ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping)
    if not ordered or getattr(given, "ndim", 1) != 1:
        raise InputError(f"Give a list of premises, and a list of as many hypotheses, not a {type(given).__name__}.")
    return given.to_pylist() if hasattr(given, "to_pylist") else list(given)


def text_problem(number: int, premise: Any, hypothesis: Any) -> str | None:
    for side, text in (("premise", premise), ("hypothesis", hypothesis)):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT:
            return f"The {side} of pair {number} must be text of 1 to {MAX_TEXT:,} characters."
        if SURROGATE.search(text):
            return f"The {side} of pair {number} is not valid Unicode: it has a lone surrogate."
    return None
