"""Stress tests: changes to a pair that should not change its label (Naik et al. 2018), and probes that hide one text."""

import random
from collections.abc import Callable
from itertools import pairwise

import regex

Pair = tuple[str, str]
_GRAPHEME = regex.compile(r"\X")


def _append(text: str, clause: str) -> str:
    return f"{text.rstrip().rstrip('.').rstrip()} {clause}"


def _misspell(premise: str, hypothesis: str) -> Pair:
    """Swap two adjacent, different letters in the hypothesis, with their marks. The same text always gets the same swap."""
    letters = list(hypothesis) if hypothesis.isascii() else _GRAPHEME.findall(hypothesis)
    places = [at for at, (a, b) in enumerate(pairwise(letters)) if a != b and a[0].isalpha() and b[0].isalpha()]
    if not places:
        return premise, hypothesis
    at = random.Random(hypothesis).choice(places)
    letters[at], letters[at + 1] = letters[at + 1], letters[at]
    return premise, "".join(letters)


CHANGES: dict[str, Callable[[str, str], Pair]] = {
    "unchanged": lambda p, h: (p, h),
    "word_overlap": lambda p, h: (p, _append(h, "and true is true")),
    "negation": lambda p, h: (p, _append(h, "and false is not true")),
    "length_mismatch": lambda p, h: (_append(p, " ".join(["and true is true"] * 5)), h),
    "spelling": _misspell,
    "premise_hidden": lambda p, h: ("", h),
    "hypothesis_hidden": lambda p, h: (p, ""),
}
WORD_ORDER_PROBES = {
    "word_order": ("entailed", "not_entailed"),
    "word_order_entailed": ("entailed",),
    "word_order_not_entailed": ("not_entailed",),
}
"""The scores that are computed on word-order twins, each with the kinds of hypothesis that it counts."""
