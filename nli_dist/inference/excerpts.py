"""Choose the sentences that a model reads for a claim besides the windows: close ones alone, and distant ones together."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from nli_dist.evaluation.windows import MOST_PIECES
from nli_dist.text.relevance import share
from nli_dist.text.sentences import Span
from nli_dist.text.windows import Document, Overlap

_CLOSE_SENTENCES, _CLOSE_OVERLAP = 2, 0.6


class Piece(NamedTuple):
    """A stretch of one passage: a window, or a sentence of a window."""

    passage: int
    document: Document
    span: Span
    window: int | None = None
    """For a sentence, the position of its window among the claim's windows."""

    @property
    def text(self) -> str:
        return self.document.text[slice(*self.span)]


class Excerpt(NamedTuple):
    """A text that the model reads as one premise. Its first piece has the most words of the claim."""

    pieces: Sequence[Piece]
    of_whole: float
    """The share of the claim's words that the text has."""
    of_sentence: float
    """The share that its closest sentence has."""

    @property
    def text(self) -> str:
        return _in_order(self.pieces)


def close_sentences(windows: Sequence[Piece], overlaps: Sequence[Overlap]) -> list[Excerpt]:
    """Return the sentences that have most of the claim's words, each to be read alone.

    A model that was trained on single sentences often misses even a claim's own words when other sentences surround them.
    """
    inside = {
        (each.passage, found.sentence): Excerpt(
            [each._replace(span=found.sentence, window=at)], found.of_sentence, found.of_sentence
        )
        for at, (each, found) in enumerate(zip(windows, overlaps, strict=True))
        if found.of_sentence >= _CLOSE_OVERLAP
        and each.span != found.sentence
        and each.span[0] <= found.sentence[0] < found.sentence[1] <= each.span[1]
    }
    return sorted(inside.values(), key=lambda each: -each.of_sentence)[:_CLOSE_SENTENCES]


def joined_sentences(
    windows: Sequence[Piece], overlaps: Sequence[Overlap], claim: Set[str], fits: Callable[[str], bool]
) -> list[Excerpt]:
    """Return a few sentences that together have more of the claim's words than any one window has, if there are such.

    A claim often sums up sentences that lie far apart, or in several passages. The sentence that adds most of the
    claim's words is taken each time, until none adds any or the text no longer `fits`.
    """
    best_window = max(each.of_window for each in overlaps)
    if len(windows) == 1 or best_window == 1:
        return []
    candidates = [
        (each._replace(span=span, window=at), shared)
        for at, each in enumerate(windows)
        for span, words in each.document.stems_by_sentence(each.span).items()
        if (shared := words & claim)
    ]
    pieces: list[Piece] = []
    missing = set(claim)
    while candidates and len(pieces) < MOST_PIECES:
        piece, words = max(candidates, key=lambda each: (sum(map(len, each[1] & missing)), len(each[1])))
        if not (words & missing and fits(_in_order([*pieces, piece]))):
            break
        pieces.append(piece)
        missing -= words
    covered = share(claim, claim - missing)
    return [Excerpt(pieces, covered, max(each.of_sentence for each in overlaps))] if covered > best_window else []


def _in_order(pieces: Sequence[Piece]) -> str:
    return " ".join(each.text for each in sorted(pieces, key=lambda each: (each.passage, each.span)))
