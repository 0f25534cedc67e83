"""Changes to a pair that should not change its label (Naik et al. 2018), and probes that hide one of its texts."""

import random
import re
from collections.abc import Callable

Pair = tuple[str, str]


def _append(text: str, clause: str) -> str:
    return f"{text.rstrip().rstrip('.').rstrip()} {clause}"


def _misspell(premise: str, hypothesis: str) -> Pair:
    """Swap two adjacent, different letters of one word. The choice depends on the text alone."""
    places = [found.start() for found in re.finditer(r"([^\W\d_])(?!\1)(?=[^\W\d_])", hypothesis)]
    if not places:
        return premise, hypothesis
    at = random.Random(hypothesis).choice(places)
    return premise, hypothesis[:at] + hypothesis[at + 1] + hypothesis[at] + hypothesis[at + 2 :]


CHANGES: dict[str, Callable[[str, str], Pair]] = {
    "unchanged": lambda p, h: (p, h),
    "word_overlap": lambda p, h: (p, _append(h, "and true is true")),
    "negation": lambda p, h: (p, _append(h, "and false is not true")),
    "length_mismatch": lambda p, h: (_append(p, " ".join(["and true is true"] * 5)), h),
    "spelling": _misspell,
    "premise_hidden": lambda p, h: ("", h),
    "hypothesis_hidden": lambda p, h: (p, ""),
}
