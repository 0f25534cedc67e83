"""`check` gives each claim of an answer a verdict, a score and its evidence."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import nli_dist
from nli_dist import InputError
from nli_dist.evaluation.support import OperatingPoint, Threshold
from nli_dist.inference.checking import Checker
from nli_dist.labels import BINARY
from tests.support.checkers import ANSWERS, FILLER, by_words, ruled, save_speller
from tests.support.tiny import write_rows

MASKS, DENIAL, BLEACH = "Masks reduce spread.", "Masks do not reduce spread.", "Bleach is a cure."
LEDGER = " ".join(FILLER)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_speller(tmp_path_factory.mktemp("speller"))


@pytest.fixture
def model(folder):
    return ruled(folder)


def verdicts(result):
    return [claim["verdict"] for claim in result["claims"]]


def test_an_answer_is_as_supported_as_its_weakest_claim(model):
    weak = pytest.approx(0.01 / 0.99 * 0.049787, rel=1e-3)  # the odds of an unrelated window, times e^-3
    assert model.check(f"{MASKS} {BLEACH}", passages=[FILLER[0], MASKS]) == {
        "supported": False,
        "score": weak,
        "claims": [
            {"text": MASKS, "span": [0, 20], "verdict": "supported", "score": pytest.approx(0.96, abs=1e-3)}
            | {"evidence": {"passage": 1, "span": [0, 20]}, "conflict": None},
            {"text": BLEACH, "span": [21, 38], "verdict": "unsupported", "score": weak}
            | {"evidence": None, "conflict": None},
        ],
    }
    document = f"{LEDGER} {MASKS} {LEDGER}"
    found = model.check(f"## Summary\n1. **{MASKS}** [2]", document)
    assert found["supported"] and MASKS in document[slice(*found["claims"][0]["evidence"]["span"])]


def test_passages_that_disagree_are_shown(model):
    (claim,) = model.check(MASKS, [None, DENIAL, "", LEDGER, MASKS])["claims"]
    assert (claim["verdict"], claim["evidence"]["passage"]) == ("supported", 4)
    assert claim["conflict"] == {"passage": 1, "span": [0, len(DENIAL)]}
    (claim,) = model.check(MASKS, [LEDGER, DENIAL])["claims"]
    assert (claim["verdict"], claim["evidence"]["passage"], claim["conflict"]) == ("contradicted", 1, None)
    (claim,) = model.check(MASKS, [DENIAL] * 40 + [MASKS])["claims"]
    assert (claim["verdict"], claim["conflict"]["passage"]) == ("contradicted", 40)


@pytest.mark.parametrize("said", [[0.9, 0.05, 0.05], ANSWERS["contradiction"]])
def test_unrelated_text_is_unsupported_whatever_the_model_says(folder, said):
    model = ruled(folder, lambda *_: said)
    assert verdicts(model.check(BLEACH, FILLER[0])) == verdicts(model.check(BLEACH, LEDGER)) == ["unsupported"]
    assert model.predict([LEDGER], [BLEACH])[0]["label"] == "neutral"


def test_the_closest_sentence_is_read_alone_but_not_against_its_context(folder):
    def single_sentences(premise, hypothesis):
        among_others = ANSWERS["contradiction" if "myth" in premise else "neutral"]
        return by_words(premise, hypothesis) if premise.count(".") == 1 else among_others

    model = ruled(folder, single_sentences, window=None)
    (claim,) = model.check(BLEACH, f"{MASKS} {BLEACH} {FILLER[0]}")["claims"]
    assert (claim["verdict"], claim["evidence"]["span"]) == ("supported", [21, 38])
    assert verdicts(model.check(BLEACH, f"This is a myth. {BLEACH}")) == ["contradicted"]


@pytest.mark.parametrize("labels", [BINARY, ("entailment", "neutral")])
def test_a_window_overrules_its_sentence_without_the_label_contradiction(tmp_path, labels):
    def rule(premise, _):
        return [0.001, 0.999] if "myth" in premise else [0.95, 0.05]

    model = ruled(save_speller(tmp_path, labels), rule, window=None)
    assert model.check(BLEACH, f"This is a myth. {BLEACH}")["score"] == pytest.approx(0.001)
    assert model.check(BLEACH, f"{MASKS} {BLEACH}")["score"] == pytest.approx(0.95)


@pytest.mark.parametrize("rest", [FILLER[1:40], ["Bleach is not a cure."]])
def test_one_sure_window_without_the_claims_words_does_not_outweigh_a_document(folder, rest):
    model = ruled(folder, lambda premise, _: [0.9998, 1e-4, 1e-4] if premise == FILLER[0] else ANSWERS["neutral"])
    assert verdicts(model.check(BLEACH, [FILLER[0], *rest])) == ["unsupported"]


@pytest.mark.parametrize(
    "more", ["Drug | Effect\n--- | ---\nBleach | cures", "**Lyon**", "Avoid:\n- Masks reduce spread."]
)
def test_markdown_hides_nothing_from_check_or_predict(model, more):
    answer, document = f"## Side effects\n{MASKS}\n\n", f"{LEDGER} {MASKS}"
    assert [model.check(each, document)["supported"] for each in (answer, answer + more)] == [True, False]
    found = model.predict([document] * 2, [answer, answer + more])
    assert [own["label"] for own in found] == ["entailment", "neutral"]


def test_a_model_that_sees_one_text_is_refused(model):
    model.reads_both_texts = False
    with pytest.raises(InputError, match="must read both"):
        model.check(MASKS, MASKS)


def test_a_sure_paraphrase_is_supported_and_more_windows_raise_no_score(folder):
    assert ruled(folder, lambda *_: [0.99, 0.005, 0.005]).check("A boat went under.", "The ferry sank.")["supported"]
    model = ruled(folder, lambda *_: [0.4, 0.5, 0.1])
    assert [model.check(MASKS, [MASKS] * n)["score"] for n in (1, 200)] == pytest.approx([0.4, 0.4])


@pytest.mark.parametrize(
    ("answer", "passages", "reason"),
    [
        *((answer, MASKS, "no claim") for answer in ("", " \n", None, "---", "[1]")),
        *((MASKS, passages, "no text") for passages in ([], None, "", [" ", None], "... ---")),
        (MASKS, "แมวนอน", "knows no word of the premise"),
        (f"{MASKS} แมวนอน", MASKS, "knows no word of the hypothesis"),
        (f"{MASKS} Masks {'reduce ' * 200}spread.", MASKS, "never cut"),
    ],
    ids=range(13),
)
def test_what_cannot_be_checked_is_never_supported(folder, answer, passages, reason):
    found = ruled(folder, lambda *_: [0.9998, 1e-4, 1e-4]).check(answer, passages)
    assert (found["supported"], found["score"]) == (False, 0) and reason in found["error"]
    assert verdicts(found)[-1:] in ([], ["unsupported"])


def test_bad_input_is_refused_or_reported(model, tmp_path, monkeypatch):
    bad = [(3, MASKS), (MASKS, [MASKS, 3]), (MASKS, {"a": MASKS}), (MASKS, "\ud83d"), (MASKS, ["a" * 600_000] * 2)]
    for inputs, result in zip(bad, Checker(model, on_error="report").check(bad), strict=True):
        with pytest.raises(InputError) as error:
            model.check(*inputs)
        assert (result["supported"], result["error"]) == (False, str(error.value))
    with pytest.raises(InputError, match="needs NLI's labels"):
        nli_dist.load_model(save_speller(tmp_path, ["same", "different"])).check(MASKS, MASKS)
    monkeypatch.setattr("nli_dist.inference.windows.MAX_ROW_WINDOWS", 100)
    assert "the limit is 100" in model.check(f"{MASKS} {BLEACH}", LEDGER)["error"] and not model.calls


def test_two_labels_in_any_order_and_a_model_that_was_told_to_cut(tmp_path):
    def two_way(*pair):
        return [1 - by_words(*pair)[0], by_words(*pair)[0]]

    model = ruled(save_speller(tmp_path, BINARY[::-1]), two_way, long="cut")
    assert verdicts(model.check(f"{MASKS} {BLEACH}", f"{LEDGER} {MASKS}")) == ["supported", "unsupported"]
    assert verdicts(model.check(MASKS, DENIAL)) == ["unsupported"]


def test_many_answers_share_bounded_batches(model, monkeypatch):
    inputs = [(f"{MASKS} {BLEACH}", [LEDGER, MASKS]), ("", MASKS), (MASKS, DENIAL)] * 3
    wanted = [model.check(*each) for each in inputs]
    model.calls.clear()
    assert list(Checker(model).check(inputs)) == wanted and len(model.calls) == 1
    monkeypatch.setattr("nli_dist.inference.windows._WINDOWS_AT_ONCE", 20)
    assert list(Checker(model).check(inputs)) == wanted and max(map(len, model.calls[1:])) == 40


def test_the_operating_point_decides_in_check_and_in_predict(model, caplog):
    points = [Threshold(score=0.2, precision=0.7, recall=0.9), Threshold(score=0.6, precision=0.96, recall=0.4)]
    model.operating_point = OperatingPoint(slope=0.5, bias=-2, thresholds=points, rows=500)
    found, strict = model.check(MASKS, MASKS), model.check(MASKS, MASKS, min_precision=0.95)
    assert found["score"] == strict["score"] == pytest.approx(expit(0.5 * 3.178054 - 2))  # log(0.96 / 0.04)
    assert (found["supported"], strict["supported"]) == (True, False)
    assert strict["threshold"] == {"score": 0.6, "precision": 0.96, "recall": 0.4}
    document = f"{LEDGER} {MASKS}"
    (answer,) = model.predict([document], [MASKS])
    assert (
        answer["label"] == "entailment"
        and answer["probabilities"]["entailment"] == model.check(MASKS, document)["score"]
    )
    rows = [{"premise": document, "hypothesis": MASKS, "label": "entailment"}]
    assert nli_dist.evaluate(model, rows)["sets"]["data"]["accuracy"] == 1
    caplog.set_level("INFO", "nli_dist")
    assert not next(nli_dist.check(model, rows, min_precision=0.95))["supported"]
    assert "a precision of 96.0% and a recall of 40.0%. The usual threshold has 70.0% and 90.0%" in caplog.text
    swapped = nli_dist.load_model(model, labels={"entailment": "neutral", "neutral": "entailment"})
    assert swapped.operating_point is None


def test_every_format_gives_what_python_does(model, tmp_path):
    rows = [
        {"id": "a", "answer": f"{MASKS} {BLEACH}", "passages": [FILLER[0], MASKS]},
        {"id": "b", "answer": MASKS, "passages": []},
        {"id": "c", "answer": "", "passages": [MASKS]},
        {"id": "d", "answer": MASKS, "passages": [f"[1] {DENIAL}"]},
    ]
    wanted = [{"id": row["id"], "answer": row["answer"]} | model.check(row["answer"], row["passages"]) for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    as_text = [row | {"passages": json.dumps(row["passages"])} for row in rows[:3]]
    as_text.append(rows[3] | {"passages": rows[3]["passages"][0]})
    pd.DataFrame(as_text).to_csv(tmp_path / "a.csv", index=False)
    pairs = [{"id": row["id"], "claim": row["answer"], "context": row["passages"]} for row in rows]
    files = write_rows(tmp_path / "a.jsonl", rows), tmp_path / "a.parquet", tmp_path / "a.csv"
    for data in (*files, pairs, pd.read_parquet(tmp_path / "a.parquet")):
        assert list(nli_dist.check(model, data)) == wanted
    with pytest.raises(InputError, match=r"row 1: 'passages' holds a list of something other than texts"):
        list(nli_dist.check(model, [{"answer": MASKS, "passages": [{"text": MASKS}]}]))


def test_the_command_prints_a_line_for_each_answer(cli, folder, tmp_path):
    rows = [{"answer": MASKS, "passages": [LEDGER, MASKS], "score": 7}, {"answer": MASKS, "passages": None}]
    code, out, err = cli("check", folder, write_rows(tmp_path / "a.jsonl", rows), "--keep", "score", "--window", 20)
    first, second = map(json.loads, out.splitlines())
    wanted = nli_dist.load_model(folder, window=20).check(MASKS, [LEDGER, MASKS])
    assert code == 0 and first == {"id": 1, "input_score": 7, "answer": MASKS} | wanted
    assert not second["supported"] and "1 answer could not be checked" in err
    code, _, err = cli("check", folder, "a.jsonl", "--min-precision", 0.95)
    assert code == 2 and "no operating point" in err
