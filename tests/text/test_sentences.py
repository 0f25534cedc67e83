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


@pytest.mark.parametrize(
    "unit", [".", ". ", "?!", ".)", '"', " ", "\n", "*", "[", "Dr. ", "他来了。", "|", "|-\n", "a|b\n"]
)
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
        ("fever", "the symptoms: fever"),
        ("Masks **reduce** spread [1].", "Masks reduce spread."),
        ("They are [cheap](https://example.org/a).", "They are cheap."),
        ("Rest helps.[3]", "Rest helps."),
        ("Bleach is a cure", "Bleach is a cure"),
        ("**Safe treatments**", "Safe treatments"),
        ("bleach", "Safe treatments: bleach"),
        ("| aspirin | 5 mg |", "aspirin | 5 mg"),
    ]
    assert claims("# Summary") == [((2, 9), "Summary")] and claims(" ... [1]") == []


MASKS = "Masks reduce spread."


def statements(answer):
    return [claim.statement for claim in claims(answer)]


@pytest.mark.parametrize("gap", ["\n", "\n\n", "\r\n"])
@pytest.mark.parametrize(
    "header", ["Drug | Effect\n--- | ---", "Drug|Effect\r\n:-:|-\r", "| Drug | Effect |\n|-|-|", "| | |\n|---|---|"]
)
def test_a_table_loses_only_its_header_and_its_rules(gap, header):
    rows = ["Bleach | cures COVID", "Rest | helps"]
    table = f"{header}\n{rows[0]}\n--- | ---\n{rows[1]}"
    assert statements(f"{MASKS}{gap}{table}{gap}{MASKS}") == [MASKS, *rows, MASKS] and statements(table) == rows
    assert statements(f"{MASKS}{gap}{rows[0]}\n--- | ---") == [MASKS, rows[0]]


@pytest.mark.parametrize(
    "title",
    [
        "Lyon",
        "Answer: No",
        "Answer: A",
        "Drink bleach",
        "Vaccines kill",
        "No side effects",
        "Providence",
        "42",
        "里昂",
        "The answer is A",
        "Treatment causes side effects",
        "Treatment is a risk",
    ],
)
@pytest.mark.parametrize("form", ["**{}**", "## {}"])
def test_a_heading_or_a_bold_line_with_content_is_a_claim(form, title):
    line = form.format(title)
    assert statements(f"{line}\n\n{MASKS}\n\n{line}") == [title, MASKS, title]


@pytest.mark.parametrize(
    "title",
    [
        "## Side effects",
        "**Key points**",
        "## What are the symptoms?",
        "Here is a summary of the passage:",
        "Sure, here’s a summary of the article in 200 words or less:",
        "Based on the provided passages, here is my answer:",
        "Passage 2:",
    ],
)
def test_a_plain_title_is_a_claim_only_if_nothing_follows_it(title):
    for body in (MASKS, f"- {MASKS}", "- Nausea is common"):
        assert statements(f"{title}\n\n{body}") == [body.removeprefix("- ")]
    assert statements(f"{MASKS}\n\n{title}") == [MASKS, title.strip("#* ")]


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        ("Avoid:\n- Taking aspirin with food daily", ["Avoid: Taking aspirin with food daily"]),
        ("Do not:\n1. Run.\n2. Swim.\n\nRest helps.", ["Do not: Run.", "Do not: Swim.", "Rest helps."]),
        ("## Myths\nBleach is safe.\n- Rest helps.", ["Myths: Bleach is safe.", "Myths: Rest helps."]),
        ("Vaccines kill:\n\nRest helps.", ["Vaccines kill: Rest helps."]),
        ("Drink bleach:\n\nhttps://example.org\n## Summary\nRest helps.", ["Drink bleach:", "Rest helps."]),
        ("Side effects:\n- Relief from pain and fever", ["Side effects: Relief from pain and fever"]),
        ("Adults should never:\n- Run.", ["Adults should never:", "Adults should never: Run."]),
        ("Avoid:\n\nDrug | Dose\n-|-\nA | 1\nB | 2", ["Avoid: A | 1", "Avoid: B | 2"]),
    ],
)
def test_what_depends_on_its_title_is_read_after_it(answer, wanted):
    assert statements(answer) == wanted


@pytest.mark.parametrize("filler", ["very ", "x"])
def test_items_do_not_copy_all_of_a_long_title(filler):
    title = f"Avoid {filler * 300} strong drugs"
    whole, *items = statements(f"## {title}\n" + "- aspirin\n" * 50)
    assert whole.split() == title.split() and len(items) == 50 and len(items[0]) < 220
    assert items[0].startswith("Avoid") and items[0].endswith("strong drugs: aspirin")


@pytest.mark.parametrize(
    "claim",
    [
        ">50% of patients died.",
        "> 50% of patients died.",
        ">= $5 was paid.",
        "The valid range is [1, 5].",
        "Scores lie in [1, 5] or [7-9].",
        "[1, 5] is the valid range.",
        "It returns [5] if x[1] = [2].",
        "Probabilities fill [0, 1].",
        "【漂白剂可以治病。】",
        "答案是【5】。",
        "https://example.org/漂白剂可以治病。",
    ],
)
def test_what_only_looks_like_markup_is_read(claim):
    assert statements(claim) == [claim] and statements(f"{MASKS} {claim}") == [MASKS, claim]


def test_quotes_fences_and_citations_are_not_read():
    marked = ["> Masks [1] reduce spread [4, 5].", ">Masks reduce spread【4:0†source】.", f"> 1. {MASKS}[^2]"]
    assert statements("\n\n".join([*marked, f"```text\n{MASKS}\n```", f"```{MASKS}```"])) == [MASKS] * 5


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
