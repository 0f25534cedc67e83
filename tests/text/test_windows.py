from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nli_dist.text.windows import sentences, windows


def count_words(texts):
    return np.array([len(text.split()) for text in texts])


@pytest.mark.parametrize(
    "wanted",
    [
        ["Dr. J. Smith paid $3.50, e.g. in cash.", 'He said "Stop!"', "Why?", "(Nobody knows.)", "The end"],
        ["他来了。", "她走了！", "「好。」", "完"],
        ["वह आया।", "هل ذهب؟", "Yes."],
        ["A line that\nwas wrapped."],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(wanted):
    text = " ".join(wanted) if wanted[0][0] != "他" else "".join(wanted)
    assert [text[start:end] for start, end in sentences(f"{text}\n")] == wanted


def test_paragraphs_and_list_items_are_sentences():
    text = "Title\r\n\r\nItems:\n- one\n- two"
    assert [text[start:end] for start, end in sentences(text)] == ["Title", "Items:", "- one", "- two"]


def test_windows_hold_whole_sentences_and_overlap_by_half():
    text = " ".join(f"Fact {n} holds." for n in range(8))
    found = [text[start:end].split()[1::3] for start, end in windows(text, count_words, 12, 50)]
    assert found == [list("0123"), list("2345"), list("4567")]


def test_a_sentence_is_cut_only_where_it_cannot_fit():
    text = " ".join(f"w{n}" for n in range(40))
    assert windows(text, count_words, 8, 40) == [(0, len(text))]
    spans = windows(text, count_words, 8, 39)
    assert all(after[0] < before[1] for before, after in pairwise(spans))
    assert {word for start, end in spans for word in text[start:end].split()} == set(text.split())


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("ab .!\n。", min_size=1, max_size=120).filter(str.strip), st.integers(1, 30), st.integers(8, 30))
def test_every_character_is_read_and_no_window_is_too_long(text, size, room):
    spans = windows(text, lambda texts: np.array([len(each) for each in texts]), size, room)
    read = {at for start, end in spans for at in range(start, end)}
    assert all(at in read or letter.isspace() for at, letter in enumerate(text))
    assert all(0 < end - start <= room for start, end in spans)


@pytest.mark.parametrize("unit", [".", "?!", ".)", '"', ")", " ", "\t"])
def test_a_long_run_of_one_mark_within_a_sentence_does_not_end_it(unit):
    """With work that grew as the square of the run, each of these would take many minutes."""
    text = f"It starts{unit * 400_000}and ends.{unit.strip() * 400_000} Next"
    assert sentences(text) == [(0, len(text) - 5), (len(text) - 4, len(text))]


@pytest.mark.parametrize("gap", ["\n" * 100_000, " \n" * 100_000, "\n" + " " * 400_000 + "\n"], ids=range(3))
def test_a_long_run_of_blank_lines_is_one_break(gap):
    assert sentences(f"One{gap}two") == [(0, 3), (3 + len(gap), 6 + len(gap))]
