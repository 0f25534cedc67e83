"""Words in any script, whether they are English, and which of them give a label away."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import regex

WORDS_VERSION = 2
"""How text is cut into words. Saved experts depend on it, so any change needs a new version, and the old ones stay.

Version 1 takes runs of letters and digits, which is right only for scripts with spaces and without combining marks.
The versions agree on ASCII.
"""
COUNT_FLOOR = 10
SMOOTHING = 5.0
NOT_ENGLISH = (
    "The text does not look English, so the English-only checks do not apply: the negation artifact, "
    "leaving function words out of overlap and subset, and the phrases that stress tests append."
)

_PLAIN_WORD = re.compile(r"\w+(?:'\w+)*")

# A letter of a script that has no spaces. U+30FC and U+3006 are Japanese, though Unicode gives them no script.
_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\u3006\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]&&[\p{L}\p{Nl}]]"
)
_HANGUL = r"[\p{Hangul}&&\p{L}]"
# Such a letter or a Korean syllable, with its stacked Khmer or Myanmar consonants, its marks, and Thai or Lao "am".
# This is a grapheme cluster. It is spelt out because \X changes with Unicode's version, and saved experts must not.
_CHARACTER = rf"[{_UNSPACED}{_HANGUL}](?:[\u17d2\u1039]{_UNSPACED}|[\p{{M}}\u0e33\u0eb3])*"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}--{_HANGUL}]"
_LETTERS = rf"{_LETTER}[{_LETTER}\p{{M}}]*"
# Inside a word there may be an apostrophe, Hebrew's geresh or gershayim, or zero-width joiners and non-joiners.
_WORD = regex.compile(rf"(?V1){_CHARACTER}|{_LETTERS}(?:['\u05f3\u05f4]{_LETTERS}|[\u200c\u200d]+[{_LETTER}\p{{M}}]+)*")
_CHARACTER_RUN = regex.compile(rf"(?V1)(?:{_CHARACTER}){{2,}}")
_KOREAN_WORD = regex.compile(rf"(?V1){_HANGUL}+")
_HAS_UNSPACED = regex.compile(rf"(?V1){_UNSPACED}").search

# Soft hyphens, direction marks, variation selectors and Arabic's stretching stroke. The zero-width space, non-joiner
# and joiner stay, since they part or spell words.
_DECORATION = regex.compile(r"(?V1)[[\p{Default_Ignorable_Code_Point}\u0640]--[\u200b-\u200d]]+")
# Kangxi radicals, ligatures, Arabic presentation forms, full- and half-width forms, and mathematical letters.
# NFKC of the whole text would also join "™" to the word before it.
_VARIANT_FORMS = re.compile("[\u2f00-\u2fdf\u3000\ufb00-\ufdff\ufe70-\uffef\U0001d400-\U0001d7ff]+")
# Normalising a run of marks takes quadratic time. Unicode's stream-safe limit of 30 is more than any language needs.
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")


def normalise(text: str) -> str:
    """Lower-cased text, in one form for all the ways that Unicode can write it."""
    if text.isascii():
        return text.lower()
    text = _EXCESS_MARKS.sub(r"\1", _DECORATION.sub("", text))
    text = _VARIANT_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    # Turkish İ would become "i" and a combining dot.
    return unicodedata.normalize("NFC", text).replace("İ", "i").lower().replace("’", "'")


def words(text: str, version: int = WORDS_VERSION) -> list[str]:
    """Lower-cased words in order, without punctuation. "Isn’t" is one word, "isn't".

    In a script without spaces, each character is a word. So is each Korean syllable, since negation and endings
    attach to Korean words.
    """
    if version == 1 or text.isascii():
        return _PLAIN_WORD.findall(text.lower().replace("’", "'"))
    return _WORD.findall(normalise(text))


def terms(text: str, version: int = WORDS_VERSION) -> set[str]:
    """What may give a label away: `words`, pairs of adjacent characters where those are words, and Korean words."""
    if version == 1 or text.isascii():
        return set(words(text, version))
    text = normalise(text)
    pairs = ("".join(pair) for run in _CHARACTER_RUN.findall(text) for pair in pairwise(_WORD.findall(run)))
    return {*_WORD.findall(text), *pairs, *_KOREAN_WORD.findall(text)}


def ngrams(text: str, version: int = WORDS_VERSION) -> list[str]:
    """`words` and their adjacent pairs. Whole Korean words are added in brackets, to tell 안 (not) from 안경's 안."""
    found = words(text, version)
    whole = [] if version == 1 or text.isascii() else [f"[{word}]" for word in _KOREAN_WORD.findall(normalise(text))]
    return [*found, *map(" ".join, pairwise(found)), *whole]


def length(text: str, version: int = WORDS_VERSION) -> int:
    """The number of whitespace words. In a script without spaces, each character counts as one."""
    if version == 1 or text.isascii():
        return len(text.split())
    return sum(len(words(part)) if _HAS_UNSPACED(part) else 1 for part in text.split())


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ONLY_ENGLISH = _listed(
    """the and with this that these those there they their them she his it its you your from have were been not
    what which who would could should does did isn't aren't doesn't don't didn't nobody nothing some someone people"""
)
_ALSO_ENGLISH = _listed("a an is are was has had in on at of to for by no he her we i all")
_NEVER_ENGLISH = _listed(
    """der das ein eine einen ist sind und nicht mit auf im le les un une est sont et pas dans des du sur el los las
    una es está en que y con de la il di che è um uma não em het een niet van och är ett og er ikke egy az nem"""
)
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--\p{Latin}]").match
_JUDGED_TEXTS, _JUDGED_CHARACTERS, _TOO_FEW_WORDS = 1000, 500, 12


def looks_english(texts: Sequence[str]) -> bool:
    """Whether the texts are mostly English, by script and function words. It reads an evenly spaced sample."""
    chosen = texts[:: len(texts) // _JUDGED_TEXTS + 1]
    counts = Counter(word for text in chosen for word in words(text[:_JUDGED_CHARACTERS]) if not word.isdigit())
    total = counts.total()
    only, also = (sum(counts[word] for word in listed) for listed in (_ONLY_ENGLISH, _ALSO_ENGLISH))
    foreign = sum(count for word, count in counts.items() if word in _NEVER_ENGLISH or _OTHER_SCRIPT(word))
    if foreign > only / 2 + 0.02 * total:
        return False
    # Captions such as "A dog runs" have only words that other languages have too, and a few words may have neither.
    return only >= 0.05 * total or only + also >= 0.2 * total or (total < _TOO_FEW_WORDS and "".join(counts).isascii())


@dataclass(frozen=True)
class Cue:
    """A word's tie to one label."""

    word: str
    pmi: float
    count: int
    """Hypotheses of the label that hold the word."""
    total: int
    """Hypotheses of any label that hold it."""
    z: float
    """How far its share of the label is above the label's share of all rows, in standard errors."""


@dataclass
class WordCounts:
    """For each label, its number of rows and how many of its hypotheses hold each of their `terms`."""

    rows: list[int]
    counts: list[Counter[str]]

    @classmethod
    def of(
        cls, hypotheses: Iterable[str], labels: Iterable[int], n_labels: int, *, version: int = WORDS_VERSION
    ) -> Self:
        found = cls([0] * n_labels, [Counter() for _ in range(n_labels)])
        for hypothesis, label in zip(hypotheses, labels, strict=True):
            found.rows[label] += 1
            found.counts[label].update(terms(hypothesis, version))
        return found

    def __iadd__(self, other: "WordCounts") -> Self:
        for label, counts in enumerate(other.counts):
            self.rows[label] += other.rows[label]
            self.counts[label].update(counts)
        return self

    def cues(self, floor: int = COUNT_FLOOR, smoothing: float = SMOOTHING) -> list[list[Cue]]:
        """For each label, the words seen at least `floor` times, highest PMI first.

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
