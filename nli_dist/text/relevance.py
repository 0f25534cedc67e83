"""Measure how far a text is about a claim, by the words that the two share. It works in any script.

A model that was trained only on related sentences has no answer for unrelated text, and often calls it a contradiction.
"""

import re
from collections.abc import Set
from functools import lru_cache

from nli_dist.text.artifacts import FUNCTION_WORDS
from nli_dist.text.words import NEVER_ENGLISH, terms

_ENDING = re.compile(r"(?<=[a-z]{3})(?:ie[sd]|ings?|e[sd]|(?<!s)s|e|y)$")
_DOUBLED = re.compile(r"(?<=[a-z]{2})([a-z])\1$")
_STEM_LETTERS = 5
_PRONOUN = re.compile(r"\b(?:s?he|it|they|his|her|its|their|this|these|those|such|both)\b", re.IGNORECASE)
_OPENING_WORDS = 5


def stems(text: str) -> set[str]:
    """Return the stems of a text's content words. In a script without spaces, these are pairs of characters."""
    return set(map(_stem, terms(text))) - {""}


@lru_cache(maxsize=2**16)
def _stem(term: str) -> str:
    """Return a rough stem, or "" for a term that says nothing about a text's subject."""
    word = term.partition("'")[0] if term.endswith(("'s", "'re", "'ve", "'ll", "'d", "'m")) else term
    if word.isdigit():
        return word
    if len(word) < 2 or word in FUNCTION_WORDS or word in NEVER_ENGLISH or word.endswith("n't"):
        return ""
    return _DOUBLED.sub(r"\1", _ENDING.sub("", word))[:_STEM_LETTERS]


def refers_back(sentence: str) -> bool:
    """Return whether a sentence has an English pronoun among its first words, as in "In May, she resigned"."""
    return bool(_PRONOUN.search(" ".join(sentence.split(maxsplit=_OPENING_WORDS)[:_OPENING_WORDS])))


def share(claim: Set[str], text: Set[str]) -> float:
    """Return the share of a claim's stems that a text has. Long stems count more, since short ones match by chance."""
    return sum(map(len, claim & text)) / sum(map(len, claim)) if claim else 0.0
