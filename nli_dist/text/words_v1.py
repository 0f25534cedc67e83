"""Version 1 of word splitting, which runs of format 1 and the experts that they saved still use. Never change it.

A word is a run of letters and digits. That is right only for scripts that have spaces and no combining marks.
"""

import re
from itertools import pairwise

_WORD = re.compile(r"\w+(?:'\w+)*")


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def terms(text: str) -> set[str]:
    return set(words(text))


def ngrams(text: str) -> list[str]:
    found = words(text)
    return [*found, *map(" ".join, pairwise(found))]


def length(text: str) -> int:
    return len(text.split())
