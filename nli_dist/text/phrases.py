"""Extraction of nouns, verbs and predicates from an English corpus, with regular expressions instead of a parser.

Only simple sentences are used, such as "A tall man is holding a baby". All others are ignored.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nli_dist.text.artifacts import FUNCTION_WORDS, NEGATIONS

_LONGEST_TEXT = 200
_SENTENCE = re.compile(r"(?:an?|the|two|three|four|some|several) ((?:[a-z]+ ){1,3}?)(is|are|was|were) ([a-z][a-z ']*)")
_ACTION = re.compile(
    r"\b(?:is|are|was|were) ([a-z]{2,}ing)\b(?: (?:an?|the|another|his|her|their) ([a-z]+))?( ?[a-z])?"
)
_PAST_ACTION = re.compile(r"\b([a-z]{2,}[a-df-z]ed) (?:an?|the) ")
_LINKS = frozenset(
    "near behind beside inside outside around across along above below next without like one other own".split()  # noqa: SIM905
)
# "A person runs" follows from "a man runs", so such a noun cannot stand for someone else.
_GENERAL = frozenset(
    """person persons people human humans individual individuals animal animals adult adults child children kid kids
    guy guys lady ladies male males female females thing things group crowd others""".split()  # noqa: SIM905
)
# These verbs are not used, because swapping their subject and object changes nothing, or they take no object.
_UNUSABLE = frozenset(
    """meeting marrying dating facing joining fighting kissing hugging embracing touching matching playing racing sharing
    resembling being having doing going getting becoming lying dying something nothing""".split()  # noqa: SIM905
)
# Each entry is a verb's -ing form, its past tense, and its past participle if that is different.
_IRREGULAR_FORMS = """
    beating beat beaten, beginning began begun, bending bent, biting bit bitten, blowing blew blown,
    breaking broke broken, bringing brought, building built, buying bought, casting cast, catching caught,
    choosing chose chosen, clinging clung, coming came come, cutting cut, dealing dealt, digging dug,
    drawing drew drawn, drinking drank drunk, driving drove driven, eating ate eaten, falling fell fallen,
    feeding fed, feeling felt, finding found, fleeing fled, flying flew flown, forgetting forgot forgotten,
    freezing froze frozen, giving gave given, grinding ground, growing grew grown, hanging hung, hearing heard,
    hiding hid hidden, hitting hit, holding held, hurting hurt, keeping kept, kneeling knelt, knowing knew known,
    laying laid, leading led, leaving left, letting let, lighting lit, losing lost, making made, paying paid,
    putting put, reading read, riding rode ridden, ringing rang rung, rising rose risen, running ran run, saying said,
    seeing saw seen, seeking sought, selling sold, sending sent, setting set, shaking shook shaken, shooting shot,
    showing showed shown, shutting shut, singing sang sung, sinking sank sunk, sitting sat, sleeping slept,
    sliding slid, speaking spoke spoken, speeding sped, spending spent, spinning spun, spitting spat, splitting split,
    spreading spread, standing stood, stealing stole stolen, sticking stuck, striking struck, sweeping swept,
    swimming swam swum, swinging swung, taking took taken, teaching taught, tearing tore torn, telling told,
    thinking thought, throwing threw thrown, tying tied, waking woke woken, wearing wore worn, weaving wove woven,
    weeping wept, winning won, writing wrote written"""
_IRREGULAR = {forms[0]: (forms[1], forms[-1]) for forms in map(str.split, _IRREGULAR_FORMS.split(","))}


@dataclass(frozen=True, order=True)
class Noun:
    word: str
    plural: bool

    @property
    def stem(self) -> str:
        """Return a rough stem, which is usually the same for the singular and the plural."""
        return re.sub(r"(ies|es|e|s|y)$", "", self.word.replace("men", "man"))


@dataclass(frozen=True, order=True)
class Verb:
    ing: str
    past: str
    participle: str
    present: tuple[str, ...]
    """The present tense for a singular and for a plural subject. It is empty if the corpus does not show them."""

    @staticmethod
    def of(ing: str, seen: Counter[str]) -> "Verb":
        stem = ing.removesuffix("ing")
        softened = re.sub(r"(?<=[^aeiou])y$", "i", stem)
        plain = {f"{stem}s": stem, f"{stem}es": stem if re.search(r"(ch|sh|ss|x|o)$", stem) else f"{stem}e"}
        plain |= {f"{softened}es": stem} if softened != stem else {}
        plain |= {f"{stem[:-1]}s": stem[:-1]} if stem[-1] == stem[-2] != "s" else {}
        singular = max(plain, key=seen.__getitem__)
        past, participle = _IRREGULAR.get(ing, (f"{softened}ed",) * 2)
        return Verb(ing, past, participle, (singular, plain[singular]) if seen[singular] else ())


@dataclass(frozen=True)
class Clause:
    """A simple sentence, split at its "is" or "are"."""

    subject: Noun
    modifiers: tuple[str, ...]
    predicate: str

    @staticmethod
    def of(text: str) -> "Clause | None":
        """Parse a sentence, or return None if it is not simple enough."""
        found = _SENTENCE.fullmatch(text.strip().rstrip(".").lower()) if len(text) <= _LONGEST_TEXT else None
        if found is None:
            return None
        *modifiers, head = subject = found[1].split()
        if any(word in FUNCTION_WORDS or word in _LINKS or word.endswith("ing") for word in subject):
            return None
        said = found[3].split()
        if len(said) > 8 or "n't" in found[3] or not NEGATIONS.isdisjoint(said):
            return None
        if not {"is", "are", "was", "were", "while", "other", "together", "alone"}.isdisjoint(said):
            return None
        return Clause(Noun(head, found[2] in ("are", "were")), tuple(modifiers), " ".join(said))


@dataclass(frozen=True)
class Phrases:
    """The vocabulary of a corpus. Each list is sorted and has no repeats, so rare words are drawn as often as common
    ones."""

    nouns: Sequence[Noun]
    agents: Sequence[Noun]
    """The nouns that occur as the subject of a verb with an object."""
    adjectives: Sequence[str]
    predicates: Sequence[str]
    transitive: Sequence[Verb]
    personal: Sequence[Verb]
    """The transitive verbs whose object is sometimes one of the commonest subjects: "help", but not "wear"."""
    intransitive: Sequence[Verb]

    @staticmethod
    def of(texts: Iterable[str]) -> "Phrases":
        short = sorted({text.lower() for text in texts if len(text) <= _LONGEST_TEXT})
        seen = Counter(word for text in short for word in re.findall("[a-z]+", text))
        clauses = [clause for clause in map(Clause.of, short) if clause]
        subjects = Counter(clause.subject for clause in clauses)
        described: defaultdict[str, set[str]] = defaultdict(set)
        for clause in clauses:
            for word in clause.modifiers:
                described[word].add(clause.subject.stem)
        nouns = {noun for noun in subjects if is_specific(noun) and seen[noun.word] > 1}
        commonest = {noun.word for noun, _ in subjects.most_common(len(subjects) // 20 + 5)}
        predicates = {clause.predicate for clause in clauses}
        return Phrases(
            sorted(nouns),
            sorted(nouns & {each.subject for each in clauses if re.match(r"\w+ing (an?|the) ", each.predicate)}),
            sorted(word for word, heads in described.items() if len(heads) > 1 and word in predicates),
            sorted(predicates),
            *([Verb.of(ing, seen) for ing in sorted(found)] for found in _verbs(short, commonest, seen)),
        )


def is_specific(noun: Noun) -> bool:
    """Return whether the noun can name one participant among several, and its spelling agrees with its number."""
    return noun.word not in _GENERAL and noun.plural == bool(re.search(r"([^su]s|men)$", noun.word))


def _verbs(texts: Sequence[str], actors: set[str], seen: Counter[str]) -> tuple[set[str], set[str], set[str]]:
    """Return the -ing forms for `Phrases.transitive`, `Phrases.personal` and `Phrases.intransitive`."""
    uses, with_object, with_actor, alone = (Counter[str]() for _ in range(4))
    for text in texts:
        for ing, thing, more in _ACTION.findall(text):
            uses[ing] += 1
            with_object[ing] += bool(thing)
            with_actor[ing] += thing in actors
            alone[ing] += not (thing or more)
        for past in _PAST_ACTION.findall(text):
            ing = re.sub(r"i$", "y", past.removesuffix("ed")) + "ing"
            uses[ing] += 1
            with_object[ing] += 1
    # A verb that occurs only once may be a misspelling.
    usable = {ing for ing, count in uses.items() if max(count, seen[ing]) > 1} - _UNUSABLE
    transitive = {ing for ing in usable if with_object[ing] >= uses[ing] / 3}
    personal = {ing for ing in transitive if with_actor[ing] >= uses[ing] / 10}
    return transitive, personal, {ing for ing in usable if alone[ing] >= max(uses[ing] / 10, 2)}
