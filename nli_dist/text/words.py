"""Splitting text of any script into words, detecting English, and finding the words that give a label away."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import regex

from nli_dist.text import words_v1

WORDS_VERSION = 2
"""The version of the rules that split text into words.

Saved experts depend on these rules. So a change needs a new version, and the old one moves to a module like
`words_v1.py`.
"""
COUNT_FLOOR = 10
"""A word must be in this many hypotheses to count as a cue for a label."""
SMOOTHING = 5.0
"""This is added to the count of each word and label before their PMI is computed."""
NOT_ENGLISH = (
    "The text does not look English, so the English-only checks do not apply: the negation artifact, "
    "leaving function words out of overlap and subset, and the phrases that stress tests append."
)

_PLAIN_WORD = re.compile(r"\w+(?:'\w+)*")

# This matches a letter of a script without spaces. U+30FC and U+3006 are Japanese, but Unicode gives them no script.
_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\u3006\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]&&[\p{L}\p{Nl}]]"
)
_HANGUL = r"[\p{Hangul}&&\p{L}]"
# This matches such a letter or a Korean syllable, with any stacked Khmer or Myanmar consonants, marks, and Thai or Lao "am".
# That is a grapheme cluster. It is spelt out because \X changes between Unicode versions, and saved experts must not.
_CHARACTER = rf"[{_UNSPACED}{_HANGUL}](?:[\u17d2\u1039]{_UNSPACED}|[\p{{M}}\u0e33\u0eb3])*"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}--{_HANGUL}]"
_LETTERS = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
# Inside a word there may be an apostrophe, Hebrew's geresh or gershayim, or zero-width joiners and non-joiners.
_WORD = regex.compile(rf"(?V1){_CHARACTER}|{_LETTERS}(?:['\u05f3\u05f4]{_LETTERS}|[\u200c\u200d]+[{_LETTER}\p{{M}}]+)*")
_CHARACTER_RUN = regex.compile(rf"(?V1)(?:{_CHARACTER}){{2,}}")
_KOREAN_WORD = regex.compile(rf"(?V1){_HANGUL}+")
_HAS_UNSPACED = regex.compile(rf"(?V1){_UNSPACED}").search

# These are removed: soft hyphens, direction marks, variation selectors and the Arabic tatweel. The zero-width space,
# non-joiner and joiner are kept, because they separate words or are part of their spelling.
_DECORATION = regex.compile(r"(?V1)[[\p{Default_Ignorable_Code_Point}\u0640]--[\u200b-\u200d]]+")
# These get NFKC: Kangxi radicals, ligatures, Arabic presentation forms, full- and half-width forms, and mathematical
# letters. Applying NFKC to the whole text would also join "™" to the word before it.
_VARIANT_FORMS = re.compile("[\u2f00-\u2fdf\u3000\ufb00-\ufdff\ufe70-\uffef\U0001d400-\U0001d7ff]+")
# Normalising a run of marks takes quadratic time. Unicode's stream-safe limit of 30 is more than any language needs.
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")


def normalise(text: str) -> str:
    """Return the text in lower case, and in a single form for all the ways that Unicode can write it."""
    if text.isascii():
        return text.lower()
    text = _EXCESS_MARKS.sub(r"\1", _DECORATION.sub("", text))
    text = _VARIANT_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    # Turkish İ would become "i" and a combining dot.
    return unicodedata.normalize("NFC", text).replace("İ", "i").lower().replace("’", "'")


def words(text: str) -> list[str]:
    """Return the text's words in order, in lower case and without punctuation. "Isn’t" is the one word "isn't".

    In a script without spaces, each character counts as a word. So does each Korean syllable, because negation and
    endings are attached to Korean words.
    """
    if text.isascii():
        return _PLAIN_WORD.findall(text.lower())
    return _WORD.findall(normalise(text))


def terms(text: str) -> set[str]:
    """Return the terms that may give a label away: words, character pairs in scripts without spaces, and whole Korean
    words."""
    if text.isascii():
        return set(words(text))
    text = normalise(text)
    pairs = ("".join(pair) for run in _CHARACTER_RUN.findall(text) for pair in pairwise(_WORD.findall(run)))
    return {*_WORD.findall(text), *pairs, *_KOREAN_WORD.findall(text)}


def _ngrams(text: str) -> list[str]:
    """Return the words and word pairs. Whole Korean words are added in brackets, to tell 안 (not) from the 안 in 안경."""
    found = words(text)
    whole = [] if text.isascii() else [f"[{word}]" for word in _KOREAN_WORD.findall(normalise(text))]
    return [*found, *map(" ".join, pairwise(found)), *whole]


def length(text: str) -> int:
    """Count the words between spaces. In a script without spaces, count each character as one."""
    if text.isascii():
        return len(text.split())
    return sum(len(words(part)) if _HAS_UNSPACED(part) else 1 for part in text.split())


class Splitter(NamedTuple):
    """One version of the functions that split text."""

    words: Callable[[str], list[str]]
    terms: Callable[[str], set[str]]
    ngrams: Callable[[str], list[str]]
    length: Callable[[str], int]


SPLITTERS = {
    1: Splitter(words_v1.words, words_v1.terms, words_v1.ngrams, words_v1.length),
    WORDS_VERSION: Splitter(words, terms, _ngrams, length),
}
"""Every version that a stored run or expert may need. All give the same results for ASCII text."""


def ngrams(text: str, version: int = WORDS_VERSION) -> list[str]:
    return SPLITTERS[version].ngrams(text)


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ONLY_ENGLISH = _word_set(
    """the and with this that these those there they their them she his it its you your from have were been not
    what which who would could should does did isn't aren't doesn't don't didn't nobody nothing some someone people"""
)
_ALSO_ENGLISH = _word_set("a an is are was has had in on at of to for by no he her we i all")
NEVER_ENGLISH = _word_set(
    """der das ein eine einen ist sind und nicht mit auf im le les un une est sont et pas dans des du sur el los las
    una es está en que y con de la il di che è um uma não em het een niet van och är ett og er ikke egy az nem"""
)
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--\p{Latin}]").match
_JUDGED_TEXTS, _JUDGED_CHARACTERS, _TOO_FEW_WORDS = 1000, 500, 12


def looks_english(texts: Sequence[str]) -> bool:
    """Return whether the texts are mostly English, judging by the script and function words of an evenly spaced sample."""
    chosen = texts[:: len(texts) // _JUDGED_TEXTS + 1]
    counts = Counter(word for text in chosen for word in words(text[:_JUDGED_CHARACTERS]) if not word.isdigit())
    total = counts.total()
    only, also = (sum(counts[word] for word in listed) for listed in (_ONLY_ENGLISH, _ALSO_ENGLISH))
    foreign = sum(count for word, count in counts.items() if word in NEVER_ENGLISH or _OTHER_SCRIPT(word))
    if foreign > only / 2 + 0.02 * total:
        return False
    # Captions such as "A dog runs" have only words that other languages have too, and a few words may have neither.
    return only >= 0.05 * total or only + also >= 0.2 * total or (total < _TOO_FEW_WORDS and "".join(counts).isascii())


@dataclass(frozen=True)
class Cue:
    """The association between a word and one label."""

    word: str
    pmi: float
    """The pointwise mutual information of the word and the label."""
    count: int
    """The number of hypotheses with this label that contain the word."""
    total: int
    """The number of hypotheses with any label that contain the word."""
    z: float
    """How far the label's share of those hypotheses is above its share of all rows, in standard errors."""


@dataclass
class WordCounts:
    """For each label, the number of rows, and how many of their hypotheses contain each term."""

    rows: list[int]
    counts: list[Counter[str]]

    @classmethod
    def of(
        cls, hypotheses: Iterable[str], labels: Iterable[int], n_labels: int, *, version: int = WORDS_VERSION
    ) -> Self:
        found = cls([0] * n_labels, [Counter() for _ in range(n_labels)])
        for hypothesis, label in zip(hypotheses, labels, strict=True):
            found.rows[label] += 1
            found.counts[label].update(SPLITTERS[version].terms(hypothesis))
        return found

    def __iadd__(self, other: "WordCounts") -> Self:
        for label, counts in enumerate(other.counts):
            self.rows[label] += other.rows[label]
            self.counts[label].update(counts)
        return self

    def cues(self, floor: int = COUNT_FLOOR, smoothing: float = SMOOTHING) -> list[list[Cue]]:
        """Return, for each label, the words seen at least `floor` times, with the highest PMI first.

        PMI is log p(word, label) / (p(word) p(label)), over the word × label table with `smoothing` added to each cell.
        """
        vocabulary = sorted(word for word, total in sum(self.counts, Counter[str]()).items() if total >= floor)
        if not vocabulary:
            return [[] for _ in self.counts]
        raw = np.array([[counts[word] for counts in self.counts] for word in vocabulary])
        cells = raw + smoothing
        totals = raw.sum(1, keepdims=True)
        prior = np.array(self.rows) / sum(self.rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            pmi = np.log(cells * cells.sum() / (cells.sum(1, keepdims=True) * cells.sum(0)))
            z = np.nan_to_num((raw / totals - prior) / np.sqrt(prior * (1 - prior) / totals))
        return [
            [
                Cue(vocabulary[w], float(pmi[w, k]), int(raw[w, k]), int(totals[w, 0]), float(z[w, k]))
                for w in np.argsort(-pmi[:, k], kind="stable")
                if raw[w, k]
            ]
            for k in range(len(self.counts))
        ]
