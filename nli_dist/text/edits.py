"""Small edits of English sentences, such as adding a negation or swapping two names.

An edit does not know what it does to a pair's label, so a teacher must label the result. Some edits keep the meaning,
or else a model would learn that every edited pair is not entailed. Each returns None if it does not apply to the text.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from random import Random

from nli_dist.text.lexicon import Lexicon, is_content

Edit = Callable[[str, Lexicon, Random], str | None]

_LONGEST_EDITED_PREMISE, _LONGEST_COPIED_PREMISE = 400, 160
_AUXILIARY = re.compile(
    r"\b(?:is|are|was|were|will|would|can|could|should|must|(?:has|have|had)(?= (?:been|\w+ed)\b))\b(?!')"
)
_NEGATION = re.compile(r" (?:not|never)\b|(?<!\bca)(?<!\bwo) ?n't\b")
_DETERMINERS = "an?|the|his|her|their|its"
_PREPOSITIONS = "in|on|at|with|during|after|before|near|from|for|by|since"
_NEVER_BEFORE_A_VERB = re.compile(rf"{_DETERMINERS}|{_PREPOSITIONS}|of|to|and|be|been", re.IGNORECASE)
_NOUN_PHRASE = re.compile(
    rf"\b(?i:{_DETERMINERS}) ([a-z]+(?: [a-z]+)??)"
    rf"(?= (?:{_PREPOSITIONS}|of|to|is|are|was|were|and|that|\w+ing|\w+ed)\b| ?[.,]|$)"
)
_NUMBER = re.compile(r"(?<![\w.,])\d{1,4}(?![\w]|[.,]\d)")
_BOUNDS = ("more than", "less than", "over", "under", "at least", "at most")
_NUMBER_WORDS = [
    "two three four five six seven eight nine ten twelve twenty",
    "first second third fourth last",
    "hundred thousand million billion",
    "days weeks months years",
    "monday tuesday wednesday thursday friday saturday sunday",
    "january february april june july august september october november december",
]
_LOGICAL_WORDS = [
    "all some most many several few no",
    "every each one no",
    "always often usually sometimes rarely never",
    "everyone someone nobody",
    "everything something nothing",
    "must may might",
    *("before after", "more less", "with without", "above below", "inside outside", "most least"),
]
_HEDGES = (
    *("Maybe {}.", "It is possible that {}.", "It is unclear whether {}.", "Some people think that {}."),
    *("They hoped that {}.", "It is false that {}.", "We will find out if {}.", "She denied that {}."),
    *("In fact, {}.", "It is clear that {}.", "Everyone knows that {}.", "It turned out that {}.", "Sadly, {}."),
)


def negate(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Remove a negation, or else negate the first verb: "She ran" becomes "She did not run"."""
    if found := _NEGATION.search(text):
        return _replaced(found, "")
    if found := _AUXILIARY.search(text):
        endings = (" not", " not", " never") if found[0] in ("will", "can") else (" not", " not", "n't", " never")
        return _replaced(found, found[0] + rng.choice(endings))
    for before, found in pairwise(re.finditer(r"\w+", text)):
        if found[0] in lexicon.verbs and not _NEVER_BEFORE_A_VERB.fullmatch(before[0]):
            auxiliary, infinitive = lexicon.verbs[found[0]]
            return _replaced(found, auxiliary + rng.choice((" not ", "n't ")) + infinitive)
    return None


def change_number(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Change a number or a date, or turn it into a bound that may or may not hold: "40" becomes "more than 31"."""
    numbers = list(_NUMBER.finditer(text))
    if not numbers:
        return _change_within(_NUMBER_WORDS, text, rng)
    found = rng.choice(numbers)
    value = int(found[0])
    is_year = 1000 <= value <= 2100
    other = abs(value + rng.choice((-1, 1)) * rng.randint(1, 20 if is_year else value // 2 + 1))
    if rng.random() < 0.5:
        return _replaced(found, str(other))
    if not is_year:
        return _replaced(found, f"{rng.choice(_BOUNDS)} {other}")
    dated = re.search(rf"\b[Ii]n {value}\b", text)
    return _replaced(dated, f"{rng.choice(('before', 'after'))} {other}") if dated else _replaced(found, str(other))


def change_quantifier(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Replace a quantifier or another logical word by one of its kind: "some" becomes "all", or "before" "after"."""
    if changed := _change_within(_LOGICAL_WORDS, text, rng):
        return changed
    article = re.match(r"An? ", text)
    return _replaced(article, rng.choice(("no ", "every ", "at least one ", "some "))) if article else None


def replace_name(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Replace a name by another from the same text, or from the corpus."""
    names = lexicon.names_in(text)
    if not names:
        return None
    found = rng.choice(names)
    others = [each[0] for each in names if each[0] != found[0]]
    choices = others if others and rng.random() < 0.5 else lexicon.names
    return _replaced(found, rng.choice(choices)) if choices else None


def replace_word(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Replace a word by another that the corpus has between the same neighbours."""
    words = list(re.finditer(r"\S+", text))
    options = [
        (word, lexicon.fillers.get((before[0].lower(), after[0].lower().rstrip(".,"))))
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
        if is_content(word[0])
    ]
    usable = [(word, fillers) for word, fillers in options if fillers]
    if not usable:
        return None
    word, fillers = rng.choice(usable)
    return _replaced(word, rng.choice(fillers))


def swap_roles(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Swap two names, two numbers or two nouns, so that the words stay the same and their roles change."""
    kinds = [
        [found.span() for found in lexicon.names_in(text)],
        [found.span() for found in _NUMBER.finditer(text)],
        [found.span(1) for found in _NOUN_PHRASE.finditer(text) if all(map(is_content, found[1].split()))],
    ]
    usable = [spans for spans in kinds if len(spans) > 1]
    return _swapped(text, *sorted(rng.sample(rng.choice(usable), 2))) if usable else None


def reorder(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Change the order of words in a way that usually keeps the meaning, such as moving a phrase to the front."""
    options = [
        _swapped(text, found.span(1), found.span(2))
        for found in re.finditer(r"\b(\w+) and (\w+)\b", text[:_LONGEST_EDITED_PREMISE])
        if is_content(found[1]) and is_content(found[2]) and found[1][-1] == found[2][-1]  # as in "cats and dogs"
    ]
    names = lexicon.names_in(text[:_LONGEST_EDITED_PREMISE])
    for first, second in pairwise(names):
        if text[first.end() : second.start()] in (" and ", ", ", " , "):
            options.append(_swapped(text, first.span(), second.span()))
    clause = text.rstrip(". ")
    if found := re.fullmatch(r"(.{15,400}) ((?:in|on|at|during|after|before|near|since)(?: [\w'-]+){1,4})", clause):
        options.append(f"{_capitalised(found[2])}, {_within_sentence(found[1].rstrip(', '), lexicon)}.")
    if found := re.fullmatch(rf"((?i:{_PREPOSITIONS})(?: [\w'-]+){{1,5}}) ?, (.+)", clause):
        options.append(f"{_capitalised(found[2])} {found[1][0].lower()}{found[1][1:]}.")
    return rng.choice(options) if options else None


def shorten(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Leave out a detail: an aside, a phrase at either end, or an adjective."""
    details = (
        r" \([^()]{1,80}\)",
        r" ?, (?:which|who|an?|the) [^,]{1,80},",
        rf"^(?i:{_PREPOSITIONS}) [^,]{{1,50}}, ",
        rf"(?<=.{{20}}) (?:{_PREPOSITIONS}|while|because|when|and|but) [^,.]{{1,80}}(?= ?\.? ?$)",
        r"(?<=.{20}) ?, [^,]{1,120}?(?= ?\.? ?$)",
        r"(?<=\b[Aa] )[a-z]+ (?=[a-z]+ (?:is|was|in|on|with)\b)",
    )
    options = [found for pattern in details for found in re.finditer(pattern, text)]
    return _capitalised(_replaced(rng.choice(options), "")) if options else None


def hedge(text: str, lexicon: Lexicon, rng: Random) -> str | None:
    """Put the text under words that confirm it, deny it or leave it open, such as "It is unclear whether"."""
    return rng.choice(_HEDGES).format(_within_sentence(text.rstrip(". "), lexicon))


EDITS: dict[Edit, tuple[float, float]] = {
    negate: (5, 0.45),
    change_number: (5, 0.2),
    change_quantifier: (2.5, 0.35),
    replace_name: (2, 0.2),
    replace_word: (1.5, 0.2),
    swap_roles: (6, 0.2),
    reorder: (3, 0.2),
    shorten: (2, 0.6),
    hedge: (1, 0.85),
}
"""Each edit's weight among those that apply to a text, and the chance that it is the premise that gets the edit."""


def edit_pair(premise: str, hypothesis: str, entailed: bool, lexicon: Lexicon, rng: Random) -> tuple[str, str]:
    """Return a new pair that is one edit away from this pair, from its reverse, or from one of its texts paired with itself.

    An edit is most likely to change the label of an entailed pair. So other pairs usually give way to a copied text.
    """
    is_short = len(premise) <= _LONGEST_EDITED_PREMISE
    if is_short and rng.random() < (0.15 if entailed else 0.85):
        premise = hypothesis = premise if len(premise) <= _LONGEST_COPIED_PREMISE else hypothesis
        if rng.random() < 0.4:
            hypothesis = shorten(hypothesis, lexicon, rng) or hypothesis
    if is_short and premise != hypothesis and rng.random() < 0.1:
        premise, hypothesis = hypothesis, premise
    # Sorting by these keys draws the edits without replacement, in proportion to their weights.
    for edit in sorted(EDITS, key=lambda each: rng.expovariate(EDITS[each][0])):
        edits_premise = is_short and rng.random() < EDITS[edit][1]
        edits_hypothesis = not edits_premise or (edit is negate and premise != hypothesis and rng.random() < 0.4)
        new_premise = edit(premise, lexicon, rng) if edits_premise else premise
        new_hypothesis = edit(hypothesis, lexicon, rng) if edits_hypothesis else hypothesis
        if new_premise and new_hypothesis and (new_premise, new_hypothesis) != (premise, hypothesis):
            return new_premise, new_hypothesis
    raise AssertionError("`hedge` changes every text")


def _change_within(classes: Sequence[str], text: str, rng: Random) -> str | None:
    """Replace one word of the text by another word of the same class. A class is a string of words."""
    options = [
        (found, words)
        for words in map(str.split, classes)
        for found in re.finditer(rf"\b(?:{'|'.join(words)})\b", text, re.IGNORECASE)
    ]
    if not options:
        return None
    found, words = rng.choice(options)
    return _replaced(found, rng.choice([word for word in words if word != found[0].lower()]))


def _replaced(found: re.Match[str], new: str) -> str:
    """Return the searched text with the match replaced. The replacement keeps a capital first letter."""
    new = _capitalised(new) if found[0][:1].isupper() else new
    return found.string[: found.start()] + new + found.string[found.end() :]


def _swapped(text: str, first: tuple[int, int], second: tuple[int, int]) -> str:
    (a, b), (c, d) = first, second
    return text[:a] + text[c:d] + text[b:c] + text[a:b] + text[d:]


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _within_sentence(text: str, lexicon: Lexicon) -> str:
    """Return the text with a lower-case first letter, unless its first word is a name or "I"."""
    first = re.match(r"\w*", text)
    is_ordinary = first and first[0] != "I" and lexicon.counts[first[0].lower()]
    return text[0].lower() + text[1:] if is_ordinary else text
