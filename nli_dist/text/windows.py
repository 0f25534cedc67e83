"""A long premise as overlapping windows, which end where sentences do wherever a sentence fits."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import regex

Span = tuple[int, int]
"""A start and an end, in characters."""
CountTokens = Callable[[Sequence[str]], np.ndarray]

MAX_WINDOWS = 10_000
"""For one pair."""

# A stop and any closing quotes, unless a word goes on after them (3.5); a stop of a script without spaces; a blank line,
# or a line that starts a list's item. A lone line break may only be where the text was wrapped.
# A run of stops is tried only from its first stop. Trying it from each would take time as the square of its length.
_END = regex.compile(
    r"""(?V1)(?<!\p{Sentence_Terminal})\p{Sentence_Terminal}++[\p{Pe}\p{Pf}"']*+(?=\s)"""
    r"""|[。！？｡]++[\p{Pe}\p{Pf}]*+|\n(?=[^\S\n]*+(?:\n|[-*•#]\s))"""
)
_ABBREVIATION = regex.compile(r"(?:^|[\s(.])(?:\p{Lu}|Mrs?|Ms|Dr|Prof|St|Jr|Sr|vs|No|Fig|al|e\.g|i\.e|cf|approx)\.$")
_SPACE = regex.compile(r"\s")
_PARTS_OF_A_WINDOW = 4


def sentences(text: str) -> list[Span]:
    """Between them, they hold all of the text but white space."""
    ends = (found.end() for found in _END.finditer(text))
    return _trimmed(
        text, [0, *(end for end in ends if not _ABBREVIATION.search(text[max(0, end - 9) : end])), len(text)]
    )


def windows(text: str, count: CountTokens, size: int, room: int) -> list[Span]:
    """Runs of whole sentences of up to `size` tokens, each of which repeats up to half of the one before it.

    A longer sentence is a window by itself. One of more than `room` tokens, which no window exceeds, is cut between words.
    """
    size = min(size, room)
    spans, tokens = _within(text, sentences(text), count, room, max(size // _PARTS_OF_A_WINDOW, 1))
    before, found, first = np.append(0, np.cumsum(tokens)), [], 0
    while first < len(spans):
        stop = max(int(np.searchsorted(before, before[first] + size, "right")) - 1, first + 1)
        found.append((spans[first][0], spans[stop - 1][1]))
        if stop == len(spans):
            break
        earliest = max(before[stop] - size // 2, before[stop + 1] - size)  # the next window must gain a sentence
        first = int(np.clip(np.searchsorted(before, earliest), first + 1, stop))
    return _within(text, found, count, room, room)[0]  # sentences together may have more tokens than they do apart


def _within(text: str, spans: list[Span], count: CountTokens, most: int, part: int) -> tuple[list[Span], list[int]]:
    """The spans and their numbers of tokens, with any of over `most` cut into parts of about `part`."""
    found: list[Span] = []
    tokens: list[int] = []
    for (start, end), own in zip(spans, count([text[start:end] for start, end in spans]).tolist(), strict=True):
        if own <= most or end - start == 1:
            parts, sizes = [(start, end)], [own]
        else:
            parts, sizes = _within(text, _cut(text, start, end, -(-own // part)), count, most, part)
        found += parts
        tokens += sizes
    return found, tokens


def _cut(text: str, start: int, end: int, parts: int) -> list[Span]:
    """Into parts of about equal length, at a space if one is near."""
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
