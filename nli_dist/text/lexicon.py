"""The names, verbs and interchangeable words of an English corpus, which `edits.py` draws on. There is no parser."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nli_dist.text.artifacts import FUNCTION_WORDS, NEGATIONS
from nli_dist.text.phrases import Verb

_LONGEST_TEXT = 1000
_CAPITALISED = re.compile(r"\b[A-Z][a-z]+(?:[ -][A-Z][a-z]+)*\b")
_INFINITIVE = re.compile(r"(?:\b(?:to|will|would|can|could|should|must|did not)|n't) ([a-z]{2,})\b")


@dataclass(frozen=True)
class Lexicon:
    counts: Counter[str]
    """How often each word occurs in lower case. A capitalised word that never does is taken for a name."""
    names: Sequence[str]
    verbs: Mapping[str, tuple[str, str]]
    """The auxiliary and the infinitive for each inflected verb, such as `("did", "run")` for "ran"."""
    fillers: Mapping[tuple[str, str], Sequence[str]]
    """The content words that occur between two given words, such as "red" and "blue" between "a" and "shirt"."""

    @staticmethod
    def of(texts: Iterable[str]) -> "Lexicon":
        sample = sorted({text[:_LONGEST_TEXT] for text in texts})
        counts = Counter(word for text in sample for word in re.findall(r"\b[a-z]+\b", text))
        names = {found[0] for text in sample for found in _CAPITALISED.finditer(text, 1) if _is_name(found[0], counts)}
        fillers = defaultdict[tuple[str, str], set[str]](set)
        for text in sample:
            words = text.lower().split()
            for before, word, after in zip(words, words[1:], words[2:], strict=False):
                if is_content(word) and (is_content(before) or is_content(after.rstrip(".,"))):
                    fillers[before, after.rstrip(".,")].add(word)
        choices = {context: sorted(words) for context, words in fillers.items() if len(words) > 1}
        return Lexicon(counts, sorted(names), _verbs(sample, counts), choices)

    def names_in(self, text: str) -> list[re.Match[str]]:
        """Return the names in a text. A capitalised first word counts only if it is not also an ordinary word."""
        found = _CAPITALISED.finditer(text, 4 if text.startswith("The ") else 0)
        return [
            each
            for each in found
            if _is_name(each[0], self.counts) or (each.start() and each[0].split()[0].lower() not in FUNCTION_WORDS)
        ]


def is_content(word: str) -> bool:
    return word.isalpha() and word.islower() and word not in FUNCTION_WORDS and word not in NEGATIONS


def _is_name(words: str, counts: Counter[str]) -> bool:
    first = words.split()[0].lower()
    return not counts[first] and first not in FUNCTION_WORDS


def _verbs(texts: Sequence[str], counts: Counter[str]) -> dict[str, tuple[str, str]]:
    """Find the infinitives that also occur with -ing, and return them by their past and their present tense."""
    infinitives = {word for text in texts for word in _INFINITIVE.findall(text)} - FUNCTION_WORDS
    verbs = {}
    for ing in sorted(word for word in counts if word.endswith("ing") and len(word) > 5):
        stem, verb = ing.removesuffix("ing"), Verb.of(ing, counts)
        spellings = (*verb.present[1:], f"{stem}e", stem, stem[:-1])
        if infinitive := next((word for word in spellings if word in infinitives), None):
            verbs[verb.past] = "did", infinitive
            verbs |= dict.fromkeys(verb.present[:1], ("does", infinitive))
    return verbs
