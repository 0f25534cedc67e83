import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nli_dist.text.claims import claims
from nli_dist.text.relevance import share, stems
from nli_dist.text.sentences import sentences


def split(text):
    return [text[start:end] for start, end in sentences(text)]


@pytest.mark.parametrize(
    "wanted",
    [
        ["Dr. J. Smith paid $3.50, e.g. in cash.", 'He said "Stop!"', "Why?", "(Nobody knows.)", "The end"],
        ["Nobody says that Acme Inc. paid on Jan. 5 at 9 p.m. for approx. 3 cars.", "Gov. Brown left the U.S. Army."],
        ["Take vitamin C.", "The answer is no.", "Bleach is unsafe."],
        ["Masks work.[1]", "They are cheap. [2][3]", "They help [4, 5].", "So it is.【6】", "Yes.[^7]", "No."],
        ["**Masks work.**", "*Bleach does not.*", "Rest helps."],
        ["Steps: 1. Wash.", "2. Rinse."],
        ['"Masks work.', 'Bleach is safe."'],
        ['It is false that "Bleach is safe. Drink it." was said.', "Good."],
        ["他来了。", "她走了！", "「好。」", "完"],
        ["वह आया।", "هل ذهب؟", "Yes."],
        ["the film was made in 1999 .", "it won a prize ."],
        ["No sign was found that\nHarbor Tools paid."],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(wanted):
    assert split(("" if wanted[0][0] == "他" else " ").join(wanted) + "\n") == wanted


def test_headings_paragraphs_and_items_are_sentences_and_marks_alone_are_not():
    text = "...\n\n# Title\nText\r\n\r\n---\n\nItems:\n- one\n2. two\n\n3.\n\nthree"
    assert split(text) == ["...\n\n# Title", "Text\r\n\r\n---", "Items:", "- one", "2. two", "3.\n\nthree"]


@pytest.mark.parametrize("sentence", ["Acme Inc. paid {} dollars on Jan. 5.", "他买了{}本书。"])
def test_a_text_of_many_blocks_is_split_as_a_short_one_is(sentence):
    wanted = [sentence.format(n) for n in range(700)]
    assert split(" ".join(wanted)) == wanted


def test_a_bracket_that_closes_much_later_and_thai_make_no_endless_sentence():
    wanted = ["It (began.", *(f"Row {n} is here." for n in range(40)), "It) ended."]
    assert split(" ".join(wanted)) == wanted
    assert split("แมวนอนอยู่บนเก้าอี้ " * 30) == ["แมวนอนอยู่บนเก้าอี้"] * 30


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text('aB1 .!\n。"[]*#-:|😀', max_size=60))
def test_sentences_cover_the_text_and_claims_quote_it(text):
    assert "".join("".join(split(text)).split()) == "".join(text.split())
    for (start, end), statement in claims(text):
        assert text[start:end] == text[start:end].strip() != "" and any(map(str.isalnum, statement))


@pytest.mark.parametrize("unit", [".", ". ", "?!", ".)", '"', " ", "\n", "*", "[", "Dr. ", "他来了。"])
def test_the_time_grows_no_faster_than_the_text(unit):
    def seconds(size):
        text, began = f"It starts{unit * (size // len(unit))}and ends.", time.process_time()
        assert claims(text)
        return time.process_time() - began

    assert seconds(40_000) < 30 * seconds(4_000) + 0.05  # As the square, it would be 100 times.


MARKDOWN = """# Summary

Here are the symptoms:
- fever
* Masks **reduce** spread [1]. They are [cheap](https://example.org/a).
1. Rest helps.[3]

## Bleach is a cure
**Safe treatments**
- bleach

---

| drug | dose |
|---|---|
| aspirin | 5 mg |

Sources:
[1] https://example.org/a
"""


def test_a_markdown_answer_gives_its_claims_without_their_markup():
    assert [(MARKDOWN[slice(*span)], statement) for span, statement in claims(MARKDOWN)] == [
        ("fever", "Here are the symptoms: fever"),
        ("Masks **reduce** spread [1].", "Masks reduce spread."),
        ("They are [cheap](https://example.org/a).", "They are cheap."),
        ("Rest helps.[3]", "Rest helps."),
        ("Bleach is a cure", "Bleach is a cure"),
        ("bleach", "Safe treatments: bleach"),
        ("| aspirin | 5 mg |", "aspirin | 5 mg"),
    ]
    assert claims("# Summary") == [((2, 9), "Summary")] and claims(" ... [1]") == []


@pytest.mark.parametrize(
    ("claim", "text", "wanted"),
    [
        ("The dogs aren't running.", "A dog runs.", 1),
        ("The ferry sank.", "The ferry's crew is in the bay.", 3 / 7),
        ("It is in the bay.", "It is in the hall.", 0),
        ("Der Hund ist nicht im Garten.", "Der Zug ist nicht im Bahnhof.", 0),
        ("他喜欢猫。", "他不喜欢猫。", 2 / 3),
        ("他喜欢猫。", "火车晚点了。", 0),
        ("It is.", "It is.", 0),
    ],
)
def test_relevance_is_the_share_of_a_claims_content_in_any_script(claim, text, wanted):
    assert share(stems(claim), stems(text)) == pytest.approx(wanted)
