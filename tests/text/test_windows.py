from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nli_dist.text.windows import Document, WindowSizes


def count_words(texts):
    return np.array([len(text.split()) for text in texts])


@pytest.mark.parametrize(("size", "wanted"), [(12, "0123 3456 67"), (6, "01 23 45 67"), (1, "0 1 2 3 4 5 6 7")])
def test_windows_hold_whole_sentences_and_repeat_only_a_short_one(size, wanted):
    text = " ".join(f"Fact {n} holds." for n in range(8))
    found = ["".join(text[start:end].split()[1::3]) for start, end in Document(text, count_words).windows(size, 50)]
    assert found == wanted.split()


def test_a_sentence_is_cut_only_where_it_cannot_fit():
    text = " ".join(f"w{n}" for n in range(40))
    document = Document(text, count_words)
    assert document.windows(8, 40) == [(0, len(text))]
    spans = document.windows(12, 39)
    assert all(after[0] < before[1] for before, after in pairwise(spans))
    assert {word for start, end in spans for word in text[start:end].split()} == set(text.split())


def test_a_document_is_tokenised_once_for_all_claims():
    counted = []
    document = Document("It rained. " * 50, lambda texts: counted.extend(texts) or count_words(texts))
    assert all(document.windows(8, room) for room in range(40, 60)) and len(counted) == 50


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("ab .!\n。", max_size=120), st.integers(1, 30), st.integers(8, 30))
def test_every_letter_is_read_and_every_window_has_one_and_fits(text, size, room):
    spans = Document(text, lambda texts: np.array([len(each) for each in texts])).windows(size, room)
    read = {at for start, end in spans for at in range(start, end)}
    assert all(at in read for at, letter in enumerate(text) if letter.isalpha())
    assert all(end - start <= room and any(map(str.isalpha, text[start:end])) for start, end in spans)


@pytest.mark.parametrize(
    ("usual", "given_size", "claim", "wanted"),
    [
        (None, None, 10, (115, 115)),
        (37, None, 10, (37, 115)),
        (37, 200, 10, (200, 200)),
        (37, 900, 10, (499, 499)),
        (None, None, 160, (64, 64)),
        (37, None, 501, (8, 8)),
        (37, None, 502, None),
    ],
)
def test_only_a_long_claim_or_a_given_size_goes_beyond_the_trained_length(usual, given_size, claim, wanted):
    assert WindowSizes(128, 512, 3, usual, given_size).beside(claim) == wanted
