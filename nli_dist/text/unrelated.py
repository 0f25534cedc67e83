"""Draw text that has nothing to do with a claim, from the premises of other rows."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from random import Random

from nli_dist.text.relevance import share, stems
from nli_dist.text.sentences import has_text, sentences

MOST_OVERLAP = 0.25
"""A premise is unrelated to a claim if it has no more than this share of the claim's words."""
_DRAWS = 100


class UnrelatedText:
    """The premises of some rows. `groups` has a key for each, and rows with the same key always count as related."""

    def __init__(self, premises: Sequence[str], groups: Sequence[Hashable], rng: Random) -> None:
        self._premises, self._groups, self._rng = premises, groups, rng
        self._stems, self._sentences = cache(stems), cache(sentences)

    def premises(self, row: int, claim: str) -> Iterator[str]:
        """Yield random premises that are unrelated to a row and to its claim. There may be none."""
        words = stems(claim)
        for _ in range(_DRAWS):
            other = self._rng.randrange(len(self._premises))
            premise = self._premises[other]
            is_apart = self._groups[other] != self._groups[row] and premise != self._premises[row]
            if is_apart and has_text(premise) and share(words, self._stems(premise)) <= MOST_OVERLAP:
                yield premise

    def sentences(self, row: int, claim: str) -> Iterator[str]:
        """Yield a random sentence of each of those premises."""
        for premise in self.premises(row, claim):
            yield as_sentence(premise[slice(*self._rng.choice(self._sentences(premise)))])


def as_sentence(text: str) -> str:
    """Return the text with a full stop if it ends in a word, so that it stays apart from the text that follows."""
    text = text.strip()
    return f"{text}." if text[-1:].isalnum() else text
