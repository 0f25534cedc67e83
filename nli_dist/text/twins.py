"""Word-order twins: a premise with two hypotheses made of its words, of which one follows from it and one does not.

A premise is composed from a corpus's phrases, and the facts that it states (who does what) are recorded. The entailed
hypothesis states one of those facts. The other gives one of its roles to someone else in the premise. Nouns get their
roles at random, so neither the hypothesis alone nor its overlap with the premise shows which is which.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from nli_dist.text.phrases import Clause, Noun, Phrases, Verb, is_specific

_MUTUAL_PLACES = ("near", "beside", "next to", "across from", "close to")
_ONE_WAY_PLACES = ("behind", "in front of", "above", "below", "ahead of")
_JOINS = ("{} and {}", "{}, and {}", "{} while {}", "{} as {}", "{}, but {}", "while {}, {}", "when {}, {}")
_ATTEMPTS = 20


class Twins(NamedTuple):
    source: int
    """The position of the row whose subject and predicate were the starting point."""
    premise: str
    entailed: str
    not_entailed: str


@dataclass(frozen=True)
class _Party:
    """A participant in a premise, such as "a tall man"."""

    noun: Noun
    determiner: str
    adjective: str

    def __str__(self) -> str:
        words = f"{self.adjective} {self.noun.word}".strip()
        return f"{'an' if self.determiner == 'a' and words[0] in 'aeiou' else self.determiner} {words}"


_Parties = tuple[_Party, ...]


@dataclass(frozen=True)
class _Fact:
    """One thing that a premise states. `what` is a verb, or the words after "is".

    If the fact has objects, those words are a preposition, such as "behind" or "next to".
    """

    subjects: _Parties
    what: Verb | str
    objects: _Parties = ()

    def atoms(self) -> set[tuple[object, ...]]:
        """Return the fact as separate statements, each about one subject and at most one object."""
        objects: Sequence[Noun | None] = [each.noun for each in self.objects]
        pairs = list(product([each.noun for each in self.subjects], objects or [None]))
        both_ways = [pair[::-1] for pair in pairs] if self.what in _MUTUAL_PLACES else []
        return {(self.what, *pair) for pair in (*pairs, *both_ways)}


def make_twins(premises: Sequence[str], hypotheses: Sequence[str], count: int, seed: str) -> list[Twins]:
    """Make `count` twins from these rows, or fewer if the rows have too few simple sentences."""
    rng, phrases = random.Random(seed), Phrases.of([*premises, *hypotheses])
    clauses = (Clause.of(first) or Clause.of(second) for first, second in zip(hypotheses, premises, strict=True))
    sources = [(row, clause) for row, clause in enumerate(clauses) if clause]
    rng.shuffle(sources)
    made: list[Twins] = []
    for attempt in range(_ATTEMPTS * count if sources and phrases.nouns else 0):
        row, clause = sources[attempt % len(sources)]
        try:
            made.append(Twins(row, *_Scene(phrases, clause, rng).twins()))
        except _NothingFits:
            continue
        if len(made) == count:
            break
    return made


class _NothingFits(Exception):
    """The random choices so far cannot be completed, so this attempt at a premise is given up."""


class _Scene:
    """A premise that is being composed. Each method that writes a part of it also records that part's facts."""

    def __init__(self, phrases: Phrases, source: Clause, rng: random.Random) -> None:
        self.phrases, self.rng = phrases, rng
        self.past, self.simple = rng.random() < 0.5, rng.random() < 0.6
        self.definite = rng.random() < 0.5
        self.predicates = [rng.choice(phrases.predicates), source.predicate]
        self.nouns = ([source.subject] if is_specific(source.subject) else []) + [self._noun(), self._noun()]
        rng.shuffle(self.nouns)
        self.taken = {Noun(word, False).stem for predicate in self.predicates for word in predicate.split()}
        self.parties: list[_Party] = []
        self.facts: list[_Fact] = []

    def twins(self) -> tuple[str, str, str]:
        """Compose the premise, and return it with the entailed hypothesis and the one that is not entailed."""
        rng = self.rng
        if rng.random() < 0.25:
            clauses = [self._clause(0.15), self._clause(0.15)]
            premise = rng.choice(_JOINS).format(*rng.sample(clauses, 2))
        else:
            premise = self._clause(0.5)
        true = self._reworded(rng.choice(self.facts))
        known = set().union(*(fact.atoms() for fact in self.facts))
        ways = [[fact for fact in way if not fact.atoms() <= known] for way in self._other_roles(true)]
        ways = [way for way in (*ways, self._other_adjectives(true)) if way]
        if not ways:
            raise _NothingFits
        passive = rng.random() < 0.15
        entailed, other = (self._stated(fact, passive) for fact in (true, rng.choice(rng.choice(ways))))
        first, second, third = (f"{text[0].upper()}{text[1:]}." for text in (premise, entailed, other))
        return first, second, third

    def _clause(self, richness: float) -> str:
        """Write a clause. `richness` is the probability that a noun is joined to another or described by another."""
        rng = self.rng
        if not self.phrases.transitive or rng.random() < 0.35:
            subjects, words = self._noun_phrase(2 * richness, is_subject=True)
            use_verb = self.phrases.intransitive and rng.random() < 0.5
            what = self._verb(self.phrases.intransitive) if use_verb else self.predicates.pop()
            self.facts.append(_Fact(subjects, what))
            return f"{words} {self._does(what, subjects)}"
        verb, passive = self._transitive(), rng.random() < 0.25
        first, before = self._noun_phrase(richness, is_subject=True)
        second, after = self._noun_phrase(richness * 0.7, is_subject=False)
        self.facts.append(_Fact(second, verb, first) if passive else _Fact(first, verb, second))
        return f"{before} {self._does(verb, first, passive)} {after}"

    def _noun_phrase(self, richness: float, *, is_subject: bool) -> tuple[_Parties, str]:
        rng, party = self.rng, self._party()
        if rng.random() >= richness:
            return (party,), str(party)
        other, form = self._party(), rng.random()
        if form < 0.25:
            return (party, other), f"{party} and {other}"
        if form < 0.55 or not self.phrases.transitive:
            place = rng.choice(_MUTUAL_PLACES + _ONE_WAY_PLACES)
            if is_subject:  # After an object, the place could also describe the subject.
                self.facts.append(_Fact((party,), place, (other,)))
            return (party,), f"{party} {place} {other}"
        verb, who = self._transitive(), rng.choice(("who", "that"))
        acting = [f"{who} {self._does(verb, (party,))} {other}"]
        acted_on = [f"{who} {self._does(verb, (party,), True)} {other}", f"{who} {other} {self._does(verb, (other,))}"]
        if is_subject:
            acting.append(f"{verb.ing} {other}")
            acted_on.append(f"{verb.participle} by {other}")
        acts = rng.random() < 0.6
        self.facts.append(_Fact((party,), verb, (other,)) if acts else _Fact((other,), verb, (party,)))
        return (party,), f"{party} {rng.choice(acting if acts else acted_on)}"

    def _party(self) -> _Party:
        rng = self.rng
        for _ in range(_ATTEMPTS):
            noun = self.nouns.pop() if self.nouns else self._noun()
            if noun.stem not in self.taken:
                self.taken.add(noun.stem)
                some = rng.choice(("two", "three", "some")) if noun.plural else "a"
                adjective = rng.choice(self.phrases.adjectives or [""]) if rng.random() < 0.15 else ""
                self.parties.append(_Party(noun, "the" if self.definite or rng.random() < 0.2 else some, adjective))
                return self.parties[-1]
        raise _NothingFits

    def _noun(self) -> Noun:
        return self.rng.choice((self.rng.random() < 0.75 and self.phrases.agents) or self.phrases.nouns)

    def _transitive(self) -> Verb:
        return self._verb((self.rng.random() < 0.3 and self.phrases.personal) or self.phrases.transitive)

    def _verb(self, verbs: Sequence[Verb]) -> Verb:
        verb = self.rng.choice(verbs)
        if any(verb.ing in predicate for predicate in self.predicates) or verb in [fact.what for fact in self.facts]:
            raise _NothingFits
        return verb

    def _does(self, what: Verb | str, subjects: _Parties, passive: bool = False) -> str:
        """Write the verb phrase in the scene's tense, in agreement with its subjects."""
        plural = len(subjects) > 1 or subjects[0].noun.plural
        be = (("is", "are"), ("was", "were"))[self.past][plural]
        if isinstance(what, str):
            return f"{be} {what}"
        if passive:
            return f"{be} {'' if self.simple else 'being '}{what.participle} by"
        if self.simple and (self.past or what.present):
            return what.past if self.past else what.present[plural]
        return f"{be} {what.ing}"

    def _reworded(self, fact: _Fact) -> _Fact:
        """Return a fact that follows from this one. It may drop or reorder parties, or reverse a place such as "near"."""
        rng = self.rng
        subjects, objects = (
            side[::-1] if len(side) < 2 or rng.random() < 0.3 else (rng.choice(side),)
            for side in (fact.subjects, fact.objects)
        )
        if fact.what in _MUTUAL_PLACES and rng.random() < 0.5:
            subjects, objects = objects, subjects
        return _Fact(subjects, fact.what, objects)

    def _other_roles(self, fact: _Fact) -> Iterator[list[_Fact]]:
        """Yield two lists of altered facts: with subject and object swapped, and with one party replaced by a bystander."""
        yield [_Fact(fact.objects, fact.what, fact.subjects)] if fact.objects else []
        others = [party for party in self.parties if party not in (*fact.subjects, *fact.objects)]
        new_subject = [replace(fact, subjects=(other, *fact.subjects[1:])) for other in others]
        new_object = [replace(fact, objects=(*fact.objects[:-1], other)) for other in others if fact.objects]
        turned = [_Fact((other,), fact.what, fact.subjects[:1]) for other in others if fact.objects]
        turned += [_Fact(fact.objects[:1], fact.what, (other,)) for other in others if fact.objects]
        yield new_subject + new_object + (turned if len(fact.subjects) == len(fact.objects) == 1 else [])

    def _other_adjectives(self, fact: _Fact) -> list[_Fact]:
        """Return, half of the time, the fact with the adjectives of its subject and its object swapped."""
        if len(fact.subjects) != 1 or len(fact.objects) != 1 or self.rng.random() < 0.5:
            return []
        (one,), (two,) = fact.subjects, fact.objects
        moved = _Fact((replace(one, adjective=two.adjective),), fact.what, (replace(two, adjective=one.adjective),))
        return [moved] if one.adjective != two.adjective else []

    def _stated(self, fact: _Fact, passive: bool) -> str:
        passive = passive and isinstance(fact.what, Verb) and bool(fact.objects)
        first, second = (fact.objects, fact.subjects) if passive else (fact.subjects, fact.objects)
        before, after = (" and ".join(map(str, side)) for side in (first, second))
        return f"{before} {self._does(fact.what, first, passive)} {after}".strip()
