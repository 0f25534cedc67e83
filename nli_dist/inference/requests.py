"""Check the texts and options that a caller passes to `predict`, and apply the options to the answers."""

import logging
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nli_dist.errors import InputError, suggestion
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.io.readers.values import SURROGATE
from nli_dist.plurals import counted
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

_ON_ERROR = ("raise", "report")
_FORMS = (
    "Give a list of premises and a list of as many hypotheses, or a list of (premise, hypothesis) pairs, or two texts."
)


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


def warn_of_truncation(count: int) -> None:
    if count:
        logger.warning("%s not read in full. See `truncated`.", counted(count, "pair was", "pairs were"))


def listed_pairs(first: Any, second: Any) -> tuple[tuple[list[Any], list[Any]], bool]:
    """Return the premises and the hypotheses in the arguments of `predict`, and whether they were given as one pair.

    `second` is `...` if the caller gave only one argument.
    """
    if isinstance(first, str) and isinstance(second, str):
        return ([first], [second]), True
    if second is not ...:
        premises, hypotheses = _listed(first), _listed(second)
        if len(premises) != len(hypotheses):
            raise InputError(
                f"The numbers of premises and hypotheses are {len(premises):,} and {len(hypotheses):,}. {_FORMS}"
            )
        return (premises, hypotheses), False
    if _is_pair(first) and isinstance(first, list | tuple) and isinstance(first[0], str):
        return ([first[0]], [first[1]]), True
    pairs = first.tolist() if isinstance(first, np.ndarray) and first.ndim == 2 else _listed(first)
    for number, pair in enumerate(pairs, 1):
        if not _is_pair(pair):
            raise InputError(f"Item {number} is a {type(pair).__name__} that is not a pair of texts. {_FORMS}")
    return ([pair[0] for pair in pairs], [pair[1] for pair in pairs]), False


def _is_pair(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) == 2


def _listed(items: Any) -> list[Any]:
    if hasattr(type(items), "columns") or hasattr(type(items), "column_names"):
        raise InputError(
            f"A table does not say which column is which. {_FORMS} `nli_dist.predict` takes a whole table."
        )
    ordered = isinstance(items, Iterable) and not isinstance(items, str | bytes | Set | Mapping)
    if not ordered or getattr(items, "ndim", 1) != 1:
        raise InputError(f"A {type(items).__name__} stands where a list is needed. {_FORMS}")
    return items.to_pylist() if hasattr(items, "to_pylist") else list(items)


def usable(
    problems: Sequence[str | None], premises: Sequence[str], hypotheses: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the premises and hypotheses of the pairs that have no problem."""
    rows = [row for row, problem in enumerate(problems) if not problem]
    return [premises[row] for row in rows], [hypotheses[row] for row in rows]


def text_problem(number: int, premise: Any, hypothesis: Any) -> str | None:
    for side, text in (("premise", premise), ("hypothesis", hypothesis)):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT:
            advice = " `check` takes a list of passages." if isinstance(text, list) else ""
            return f"The {side} of pair {number} must be text of 1 to {MAX_TEXT:,} characters.{advice}"
        if SURROGATE.search(text):
            return f"The {side} of pair {number} is not valid Unicode: it has a lone surrogate."
    return None
