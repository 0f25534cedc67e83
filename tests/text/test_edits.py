"""The edits that a teacher labels."""

from random import Random

import pytest

from nli_dist.text import edits
from nli_dist.text.lexicon import Lexicon

LEXICON = Lexicon.of(
    [
        "She wants to close the shop, and is closing it. He closes it too.",
        "The man in a red shirt met Paris Jones.",
        "A woman in a blue shirt waved.",
    ]
)


def results(edit, text):
    return {edit(text, LEXICON, Random(seed)) for seed in range(200)}


@pytest.mark.parametrize(
    ("edit", "text", "expected"),
    [
        (edits.negate, "It is wet.", {"It is not wet.", "It isn't wet.", "It is never wet."}),
        (edits.negate, "Ann closed the shop.", {"Ann did not close the shop.", "Ann didn't close the shop."}),
        (edits.negate, "It does n't work.", {"It does work."}),
        (edits.negate, "The closed shop.", {None}),
        (edits.change_quantifier, "Before dawn, he left.", {"After dawn, he left."}),
        (edits.change_number, "It cost 3.50, or 1,200.", {None}),
        (edits.replace_name, "She met Bo.", {"She met Paris Jones."}),
        (edits.replace_word, "He has a red shirt.", {"He has a blue shirt.", "He has a red shirt."}),
        (edits.swap_roles, "Ann flew to New York.", {"New York flew to Ann."}),
        (edits.swap_roles, "The dog is chasing a cat.", {"The cat is chasing a dog."}),
        (edits.reorder, "She has cats and dogs.", {"She has dogs and cats."}),
        (edits.reorder, "In May, Ann left.", {"Ann left in May."}),
        (edits.shorten, "Ann (a cook) left.", {"Ann left."}),
    ],
)
def test_an_edit_gives_these_texts(edit, text, expected):
    assert results(edit, text) == expected


def test_a_number_changes_or_becomes_a_bound_on_either_side():
    found = results(edits.change_number, "It has 4 rooms.")
    assert {"It has 5 rooms.", "It has more than 3 rooms.", "It has more than 6 rooms."} & found
    assert "It has 4 rooms." not in found
    dates = results(edits.change_number, "In 1990, it closed.")
    assert {text.split()[0] for text in dates} == {"In", "Before", "After"}


def test_a_hedge_keeps_the_capital_of_a_name_only():
    assert "Maybe Paris Jones left." in results(edits.hedge, "Paris Jones left.")
    assert "Maybe the man left." in results(edits.hedge, "The man left.")


@pytest.mark.parametrize("text", ["x", ".", "{0} \\1 (", "猫が寝ている。", "The 0", "word " * 5000])
def test_any_pair_gets_an_edit(text):
    for seed in range(20):
        premise, hypothesis = edits.edit_pair(text, text, seed % 2, LEXICON, Random(seed))
        assert premise and hypothesis and (premise, hypothesis) != (text, text)


def test_a_long_premise_is_left_as_it_is():
    document = "It rained for 3 days in Rome. " * 20
    assert {edits.edit_pair(document, "It is wet.", False, LEXICON, Random(seed))[0] for seed in range(50)} == {
        document
    }
