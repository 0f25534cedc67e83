"""Split a long premise into windows of whole sentences. This needs a tokenizer, but no model.

Example:
    sizes = WindowSizes(max_length=128, longest=512, overhead=3, usual=40)
    document = Document(premise, lambda texts: tokenizer.encode(texts).lengths)
    if fit := sizes.beside(claim_tokens):
        texts = [premise[start:end] for start, end in document.windows(*fit)]
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import regex

from nli_dist.text.relevance import refers_back, share, stems
from nli_dist.text.sentences import Span, has_text, sentences, trimmed

CountTokens = Callable[[Sequence[str]], np.ndarray]
"""A function that returns the number of tokens in each of a list of texts."""

LEAST_ROOM = 8
"""A claim must leave room for at least this many premise tokens."""
_BREAKS = (regex.compile(r"\n|(?<=[;,])\s|(?<=[；，])"), regex.compile(r"\s"))
_PARTS_OF_A_WINDOW = 4
_LONGEST_REFERENCE = 3
"""A pronoun is followed back over at most this many sentences."""
_OVERLAP = 1 / 3
"""A window starts with the last sentence of the one before, if that takes up no more than this share of a window."""


@dataclass(frozen=True)
class WindowSizes:
    """The numbers of tokens that decide how long a model's windows are."""

    max_length: int
    """The length of the pairs that the model was trained on."""
    longest: int
    """The length that a pair may never exceed. Only a long claim, or a window size that was given, goes beyond
    `max_length`."""
    overhead: int
    """The number of special tokens in a pair."""
    usual: int | None = None
    """The length of the model's usual training text. None means all the room that the claim leaves."""
    given: int | None = None
    """The size that the user asked for."""

    def beside(self, claim_tokens: int) -> tuple[int, int] | None:
        """Return the `size` and the `room` of the windows for a claim, or None if the claim leaves no room for one."""
        taken = self.overhead + claim_tokens
        if self.longest - taken < LEAST_ROOM:
            return None
        room = min(max(self.max_length - taken, self.max_length // 2, self.given or 0), self.longest - taken)
        return min(self.given or self.usual or room, room), room


class Overlap(NamedTuple):
    """The share of a claim's words that is in a window, and the share that is in its closest sentence."""

    of_window: float
    of_sentence: float
    sentence: Span


class Document:
    """A premise that is split into sentences and tokenised once, however many claims are checked against it."""

    def __init__(self, text: str, count: CountTokens) -> None:
        self.text, self.count = text, count
        self.sentences = sentences(text)
        self._tokens: list[int] = []  # In Python 3.11, a `cached_property` would make other threads' documents wait.
        self._windows: dict[tuple[int, int], list[Span]] = {}
        self._stems: dict[Span, tuple[set[str], dict[Span, set[str]]]] = {}
        self._standalone: dict[Span, set[str]] | None = None

    def windows(self, size: int, room: int) -> list[Span]:
        """Return windows of whole sentences, of up to `size` tokens each. Together they hold every letter and digit.

        A sentence longer than `size` gets a window to itself. No window exceeds `room` tokens, so a sentence longer
        than that is cut between words. Every window has a letter or a digit.
        """
        if (size, room) not in self._windows:
            self._windows[size, room] = self._pack(min(size, room), room) if self.sentences else []
        return self._windows[size, room]

    def overlap(self, window: Span, claim: Set[str]) -> Overlap:
        """Return how many of a claim's `stems` are in a window, and in the closest of its sentences."""
        if window not in self._stems:
            start, end = window
            first = bisect_right(self.sentences, start, key=lambda span: span[1])
            stop = bisect_left(self.sentences, end, key=lambda span: span[0])
            each = {(a, b): stems(self.text[max(a, start) : min(b, end)]) for a, b in self.sentences[first:stop]}
            self._stems[window] = set().union(*each.values()), each
        whole, each = self._stems[window]
        closest = max(each, key=lambda sentence: share(claim, each[sentence]))
        return Overlap(share(claim, whole), share(claim, each[closest]), closest)

    def standalone_sentences(self) -> dict[Span, set[str]]:
        """Return the stretches that keep their meaning beside other text, with their `stems`.

        A sentence that starts by referring back, as in "It is safe", comes with the sentences before it, up to one that
        does not. If there is no such sentence nearby, it is left out, since a reader could take it for anything.
        """
        if self._standalone is None:
            found: dict[Span, set[str]] = {}
            first, words, run = 0, set[str](), _LONGEST_REFERENCE
            for start, end in self.sentences:
                text = self.text[start:end]
                first, words, run = (first, words, run + 1) if refers_back(text) else (start, set(), 0)
                if run <= _LONGEST_REFERENCE:
                    words = found[first, end] = words | stems(text)
            self._standalone = found
        return self._standalone

    def _sizes(self, spans: list[Span]) -> list[int]:
        return self.count([self.text[start:end] for start, end in spans]).tolist()

    def _pack(self, size: int, room: int) -> list[Span]:
        self._tokens = self._tokens or self._sizes(self.sentences)
        spans, tokens = self._within(self.sentences, self._tokens, room, max(size // _PARTS_OF_A_WINDOW, 1))
        before, found, first, done = [0, *accumulate(tokens)], [], 0, 0
        while done < len(spans):
            stop = self._fitting(spans, before, first, bisect_right(before, before[first] + size) - 1, room)
            if stop > done and has_text(self.text, spans[max(first, done)][0], spans[stop - 1][1]):
                found.append((spans[first][0], spans[stop - 1][1]))
            repeats = stop > max(done, first + 1) and tokens[stop - 1] <= size * _OVERLAP
            first, done = stop - 1 if repeats else stop, stop
        return found

    def _fitting(self, spans: list[Span], before: list[int], first: int, stop: int, room: int) -> int:
        """Return where a window must stop to fit the room. Joined sentences may have more tokens than their sum."""
        while (count := stop - first) > 1:
            gaps = sum(spans[at + 1][0] - spans[at][1] + 1 for at in range(first, stop - 1))
            if before[stop] - before[first] + 2 * gaps <= room:
                return stop
            if (tokens := self._sizes([(spans[first][0], spans[stop - 1][1])])[0]) <= room:
                return stop
            stop = first + count * room // tokens
        return first + 1

    def _within(self, spans: list[Span], tokens: list[int], most: int, part: int) -> tuple[list[Span], list[int]]:
        """Cut every span of more than `most` tokens into parts of about `part` tokens. Return the spans and sizes."""
        found: list[Span] = []
        sizes: list[int] = []
        for (start, end), size in zip(spans, tokens, strict=True):
            if size <= most or end - start == 1:
                found.append((start, end))
                sizes.append(size)
            else:
                parts = _cut(self.text, start, end, -(-size // part))
                parts, counts = self._within(parts, self._sizes(parts), most, part)
                found += parts
                sizes += counts
        return found, sizes


def _cut(text: str, start: int, end: int, parts: int) -> list[Span]:
    """Cut a span into parts of about equal length, at the end of a line or a clause or else at a space, if one is near."""
    step = max((end - start) // parts, 1)
    cuts = {start, end}
    for at in range(start + step, end, step):
        reaches = zip(_BREAKS, (step // 2, max(step, 30)), strict=True)
        near = (pattern.search(text, at, min(at + reach, end)) for pattern, reach in reaches)
        cuts.add(next((found.start() for found in near if found), at))
    return trimmed(text, sorted(cuts))
