"""Word-order twins, judged by what their sentences say and not by the generator's own record."""

import random
import re
from collections import Counter

import pytest

from nli_dist.text.phrases import Clause, Noun, Phrases, Verb
from nli_dist.text.twins import make_twins
from nli_dist.text.words import words
from tests.support.captions import NOUNS, VERBS, captions
from tests.support.tiny import texts


@pytest.fixture(scope="module")
def twins():
    return make_twins(*texts(captions(400, 0)), 3000, "seed")


@pytest.mark.parametrize(
    ("text", "clause"),
    [
        ("A tall man is holding a baby.", Clause(Noun("man", False), ("tall",), "holding a baby")),
        (" Two dogs were outside ", Clause(Noun("dogs", True), (), "outside")),
        ("A man wearing jeans is running.", None),
        ("A man in red is running.", None),
        ("The man is not running.", None),
        ("A man is singing while a girl is dancing.", None),
        ("A man is " + "very " * 100 + "tall.", None),
        ("一个男人在跑步。", None),
    ],
)
def test_only_plain_sentences_are_cut(text, clause):
    assert Clause.of(text) == clause


@pytest.mark.parametrize(
    "forms",
    [
        "chasing chased chased chases chase",
        "carrying carried carried carries carry",
        "watching watched watched watches watch",
        "grabbing grabbed grabbed grabs grab",
        "passing passed passed passes pass",
        "annoying annoyed annoyed annoys annoy",
        "biting bit bitten bites bite",
    ],
)
def test_a_verbs_forms(forms):
    ing, past, participle, *present = forms.split()
    assert Verb.of(ing, Counter(present[:1])) == Verb(ing, past, participle, tuple(present))
    assert Verb.of(ing, Counter()).present == ()


def test_nouns_that_name_anyone_and_verbs_that_work_both_ways_are_left_out():
    found = Phrases.of(
        [
            f"A {who} is {what} a {whom}."
            for who in ("person", "cook")
            for what in ("meeting", "helping")
            for whom in NOUNS
        ]
    )
    assert [noun.word for noun in found.nouns] == ["cook"] and [verb.ing for verb in found.transitive] == ["helping"]


def test_the_same_seed_gives_the_same_twins_and_another_gives_others(twins):
    given = texts(captions(400, 0))
    assert make_twins(*given, 50, "seed") == twins[:50] != make_twins(*given, 50, "other")


def test_both_twins_take_their_nouns_from_the_premise(twins):
    assert len(twins) == 3000
    for each in twins:
        assert each.entailed != each.not_entailed
        assert {*words(each.entailed), *words(each.not_entailed)} & {*NOUNS} <= {*words(each.premise)}


def who_does_what(sentence):
    """(doer, verb, undergoer) for a sentence of one verb between two bare nouns, and otherwise None."""
    found = re.fullmatch(r"(?:an?|the) (\w+) (?:is |was )?(?:being )?(\w+) (by )?(?:an?|the) (\w+)\.", sentence.lower())
    if found and (verb := found[2].replace("taught", "teach")[:4]) in {known[:4] for known in VERBS}:
        return (found[4], verb, found[1]) if found[3] else (found[1], verb, found[4])
    return None


def test_in_plain_sentences_the_entailed_twin_keeps_the_roles_and_the_other_swaps_them(twins):
    plain = [[who_does_what(text) for text in each[1:]] for each in twins if who_does_what(each.premise)]
    assert len(plain) > 100
    assert all(entailed == fact and other == fact[::-1] for fact, entailed, other in plain)


def test_a_noun_between_a_subject_and_its_verb_is_not_the_subject(twins):
    pattern = r"(?:an?|the) (\w+) (?:behind|near) (?:an?|the) (\w+) (\w+ (?:outside|asleep)\.)"
    found = [(each, re.fullmatch(pattern, each.premise.lower())) for each in twins]
    asked = [(each, match) for each, match in found if match and each.entailed.endswith(match[3])]
    assert len(asked) > 3
    assert all((words(each.entailed)[1], words(each.not_entailed)[1]) == (match[1], match[2]) for each, match in asked)


def test_some_entailed_twins_reorder_the_premise_and_some_others_quote_it(twins):
    def order(text):
        return [word for word in words(text) if word in NOUNS]

    reordered = [
        each for each in twins if order(each.entailed) != [n for n in order(each.premise) if n in order(each.entailed)]
    ]
    quoted = [each for each in twins if each.not_entailed.lower()[:-1] in each.premise.lower()]
    assert len(reordered) > 0.1 * len(twins) and len(quoted) > 0.05 * len(twins)


def test_a_hypothesis_alone_does_not_tell_the_twins_apart(twins):
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    inputs = CountVectorizer(ngram_range=(1, 2)).fit_transform([text for each in twins for text in each[2:]])
    labels = [1, 0] * len(twins)
    assert LogisticRegression(max_iter=300).fit(inputs[:4000], labels[:4000]).score(inputs[4000:], labels[4000:]) < 0.55


def test_text_with_no_plain_sentence_gives_none():
    rng = random.Random(0)
    noise = [" ".join(rng.choices(NOUNS, k=5)) for _ in range(50)]
    assert make_twins(noise, noise, 10, "") == []
