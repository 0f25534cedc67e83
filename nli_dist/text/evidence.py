"""Find a row's gold evidence in its premise, and build a window around it.

Evidence is one text, a list of texts that are all needed, or a list of such lists, of which any one is enough.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

from nli_dist.text.sentences import Span
from nli_dist.text.windows import Document

_MISFITS = 2
"""A window stops growing once this many of the nearest sentences have not fitted."""


def alternatives(evidence: Any) -> list[list[str]]:
    """Return each list of texts that is enough as evidence. Raise `ValueError` if the value has another form."""
    if isinstance(evidence, str) and evidence.lstrip().startswith("["):  # A CSV cell holds a list as JSON.
        with suppress(ValueError, RecursionError):
            return alternatives(json.loads(evidence))
    items = evidence if isinstance(evidence, list) else [evidence]
    lists = items if any(isinstance(item, list) for item in items) else [items]
    if not all(isinstance(each, list) and all(isinstance(text, str | None) for text in each) for each in lists):
        raise ValueError("Evidence is a text, a list of texts, or a list of such lists.")
    return [texts for each in lists if (texts := [text.strip() for text in each if text and text.strip()])]


def located(evidence: Any, premise: str) -> list[list[Span]]:
    """Return the spans of each alternative whose texts are all in the premise. Their white space may differ."""
    found = []
    with suppress(ValueError):
        for texts in alternatives(evidence):
            spans = [span for text in texts if (span := _find(text, premise))]
            if len(spans) == len(texts):
                found.append(spans)
    return found


def window_around(document: Document, evidence: Sequence[Span], room: int, rng: Random) -> str | None:
    """Return the evidence and the sentences nearest to it, in at most `room` tokens, or None if it needs more.

    Pieces of evidence that lie far apart are joined, in their order. The window is filled as any other is, and grows
    towards a random side, so that neither its length nor the place of the evidence gives its label away.
    """
    spans, towards_start = list(evidence), rng.random()

    def distance(sentence: Span) -> float:
        return min(
            max((start - sentence[0]) * (1 - towards_start), (sentence[1] - end) * towards_start)
            for start, end in evidence
        )

    def fits(spans: Sequence[Span]) -> bool:
        return bool(document.count([_joined(document.text, spans)])[0] <= room)

    if not fits(spans):
        return None
    misfits = 0
    for sentence in sorted(document.sentences, key=distance):
        if fits([*spans, sentence]):
            spans.append(sentence)
        elif (misfits := misfits + 1) == _MISFITS:
            break
    return _joined(document.text, spans)


def _find(text: str, premise: str) -> Span | None:
    if (start := premise.find(text)) >= 0:
        return start, start + len(text)
    match = re.search(r"\s+".join(map(re.escape, text.split())), premise)
    return match.span() if match else None


def _joined(text: str, spans: Sequence[Span]) -> str:
    """Return the text of the spans in order, each part once. A line break stands for any text that lies between two."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and not text[merged[-1][1] : start].strip():
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return "\n".join(text[start:end] for start, end in merged)
