"""Splitting a long premise into overlapping windows, which end at the ends of sentences wherever possible."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import regex

Span = tuple[int, int]
"""The start and the end of a piece of text, in characters."""
CountTokens = Callable[[Sequence[str]], np.ndarray]

MAX_WINDOWS = 10_000
"""The most windows that one pair may have."""

# A sentence ends at a stop and any closing quotes if a space follows (so not in "3.5"), at a stop of a script without
# spaces, at a blank line, or before a list item. A single line break does not count, as the text may just be wrapped.
# A run of stops is matched only from its first stop, because trying each one would take quadratic time.
_END = regex.compile(
    r"""(?V1)(?<!\p{Sentence_Terminal})\p{Sentence_Terminal}++[\p{Pe}\p{Pf}"']*+(?=\s)"""
    r"""|[。！？｡]++[\p{Pe}\p{Pf}]*+|\n(?=[^\S\n]*+(?:\n|[-*•#]\s))"""
)
_ABBREVIATION = regex.compile(r"(?:^|[\s(.])(?:\p{Lu}|Mrs?|Ms|Dr|Prof|St|Jr|Sr|vs|No|Fig|al|e\.g|i\.e|cf|approx)\.$")
_SPACE = regex.compile(r"\s")
_PARTS_OF_A_WINDOW = 4


def sentences(text: str) -> list[Span]:
    """Return the spans of the text's sentences. Together they cover all of the text except white space."""
    ends = (found.end() for found in _END.finditer(text))
    real_ends = (end for end in ends if not _ABBREVIATION.search(text[max(0, end - 9) : end]))
    return _trimmed(text, [0, *real_ends, len(text)])


def windows(text: str, count: CountTokens, size: int, room: int) -> list[Span]:
    """Return windows of whole sentences, of up to `size` tokens each. A window repeats up to half of the one before.

    A sentence longer than `size` gets a window to itself. No window exceeds `room` tokens, so a sentence longer than
    that is cut between words. `count` returns the number of tokens in each of a list of texts.
    """
    size = min(size, room)
    spans, tokens = _within(text, sentences(text), count, room, max(size // _PARTS_OF_A_WINDOW, 1))
    before, found, first = np.append(0, np.cumsum(tokens)), [], 0
    while first < len(spans):
        stop = max(int(np.searchsorted(before, before[first] + size, "right")) - 1, first + 1)
        found.append((spans[first][0], spans[stop - 1][1]))
        if stop == len(spans):
            break
        earliest = max(before[stop] - size // 2, before[stop + 1] - size)  # The next window must add a sentence.
        first = int(np.clip(np.searchsorted(before, earliest), first + 1, stop))
    return _within(text, found, count, room, room)[0]  # Joined sentences may have more tokens than their sum.


def _within(text: str, spans: list[Span], count: CountTokens, most: int, part: int) -> tuple[list[Span], list[int]]:
    """Cut every span of more than `most` tokens into parts of about `part` tokens. Return the spans and their sizes."""
    found: list[Span] = []
    tokens: list[int] = []
    for (start, end), size in zip(spans, count([text[start:end] for start, end in spans]).tolist(), strict=True):
        if size <= most or end - start == 1:
            parts, sizes = [(start, end)], [size]
        else:
            parts, sizes = _within(text, _cut(text, start, end, -(-size // part)), count, most, part)
        found += parts
        tokens += sizes
    return found, tokens


def _cut(text: str, start: int, end: int, parts: int) -> list[Span]:
    """Cut a span into parts of about equal length, at a space if there is one nearby."""
    step = max((end - start) // parts, 1)
    cuts = {start, end}
    for at in range(start + step, end, step):
        space = _SPACE.search(text, pos=at, endpos=min(at + max(step, 30), end))
        cuts.add(space.start() if space else at)
    return _trimmed(text, sorted(cuts))


def _trimmed(text: str, cuts: list[int]) -> list[Span]:
    pieces = ((start, text[start:end]) for start, end in pairwise(cuts))
    return [
        (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()))
        for start, piece in pieces
        if piece.strip()
    ]
