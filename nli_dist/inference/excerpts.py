"""Choose the sentences that a model reads for a claim besides the windows: close ones alone, and distant ones together."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from nli_dist.evaluation.windows import MOST_PIECES
from nli_dist.text.relevance import share
from nli_dist.text.sentences import Span
from nli_dist.text.windows import Document, Overlap

_CLOSE_SENTENCES, _CLOSE_OVERLAP = 2, 0.6


class Piece(NamedTuple):
    """A stretch of one passage: a window, or some sentences."""

    passage: int
    document: Document
    span: Span

    def overlaps(self, other: "Piece") -> bool:
        return self.passage == other.passage and self.span[0] < other.span[1] and other.span[0] < self.span[1]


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

    def taken_from(self, windows: Sequence[Piece]) -> list[int]:
        """Return the positions of the windows that have some of this text."""
        return [at for at, window in enumerate(windows) if any(map(window.overlaps, self.pieces))]


def close_sentences(windows: Sequence[Piece], overlaps: Sequence[Overlap]) -> list[Excerpt]:
    """Return the sentences that have most of the claim's words, each to be read alone.

    A model that was trained on single sentences often misses even a claim's own words when other sentences surround them.
    """
    inside = {
        each._replace(span=found.sentence): found.of_sentence
        for each, found in zip(windows, overlaps, strict=True)
        if found.of_sentence >= _CLOSE_OVERLAP
        and each.span != found.sentence
        and each.span[0] <= found.sentence[0] < found.sentence[1] <= each.span[1]
    }
    closest = sorted(inside, key=lambda piece: -inside[piece])[:_CLOSE_SENTENCES]
    return [Excerpt([piece], inside[piece], inside[piece]) for piece in closest]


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
    candidates = {
        Piece(passage, document, span): shared
        for passage, document in dict.fromkeys(each[:2] for each in windows)
        for span, words in document.standalone_sentences().items()
        if (shared := words & claim)
    }
    pieces: list[Piece] = []
    missing = set(claim)
    while candidates and len(pieces) < MOST_PIECES:
        piece = max(candidates, key=lambda each: (sum(map(len, candidates[each] & missing)), len(candidates[each])))
        longer = [*(each for each in pieces if not each.overlaps(piece)), piece]  # A piece may extend an earlier one.
        if not (candidates[piece] & missing and fits(_in_order(longer))):
            break
        pieces, missing = longer, missing - candidates[piece]
    covered = share(claim, claim - missing)
    if len(pieces) < 2 or covered <= best_window:
        return []
    return [Excerpt(pieces, covered, max(each.of_sentence for each in overlaps))]


def _in_order(pieces: Sequence[Piece]) -> str:
    ordered = sorted(pieces, key=lambda each: (each.passage, each.span))
    return " ".join(each.document.text[slice(*each.span)] for each in ordered)
