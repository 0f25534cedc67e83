"""Reading all of a long pair, cutting it on request, abstaining, and pairs that cannot be scored."""

import json

import numpy as np
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.arguments.sets import InputSet
from nli_dist.config.schema import DebiasSection
from nli_dist.data.synthetic import generate
from nli_dist.inference.debiasing import choose_and_score
from tests.support.checkers import FILLER, LONGEST, ruled, save_speller
from tests.support.classifiers import POSITIONS, save_classifier
from tests.support.tiny import read_lines, texts, write_rows

FERRY, STORM, LEDGER = "The ferry sank.", "The crew swam ashore.", " ".join(FILLER)
ROWS = generate(30, 4)
SENTENCES, CLAIM = texts(ROWS)[0], ROWS[0]["hypothesis"]
DOCUMENT = " ".join(SENTENCES)


@pytest.fixture(params=["baseline", "expert rule", "ldcrn", "stock"])
def model(request, trained, tmp_path):
    if request.param == "stock":
        return nli_dist.load_model(save_classifier(tmp_path / "stock"))
    settings = {
        "baseline": (),
        "expert rule": ("debias={rule: expert, strength: 0.33}",),
        "ldcrn": ("method.name=ldcrn", "debias={rule: void, strength: 0.4}"),
    }
    return nli_dist.load_model(trained(*settings[request.param]))


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    return save_speller(tmp_path_factory.mktemp("speller"))


def test_a_long_pair_gets_the_mean_odds_of_its_windows_and_the_best_as_evidence(model):
    sentences = [f"A man is running and wearing {colour}." for colour in ("red", "blue", "green", "black")]
    document, claim, model.operating_point = " ".join(sentences), "The man is running.", None
    (found,) = model.predict([document], [claim], window=1)
    each = np.array([own["probabilities"]["entailment"] for own in model.predict(sentences, [claim] * 4)])
    odds = np.mean(each / (1 - each))
    assert found["probabilities"]["entailment"] == pytest.approx(odds / (1 + odds), abs=1e-5)
    assert sum(found["probabilities"].values()) == pytest.approx(1) and found["truncated"] is False
    assert found["label"] == "contradiction" or document[slice(*found["evidence"])] == sentences[each.argmax()]


def test_cut_says_what_went_unread_and_a_pair_that_fits_is_unchanged(model, caplog):
    pairs = [f" {SENTENCES[0]} {SENTENCES[1]}", DOCUMENT], [CLAIM] * 2
    whole = model.predict(*pairs)
    assert [own["truncated"] for own in whole] == [False, False] and whole[0]["evidence"] == [0, len(pairs[0][0])]
    assert not caplog.records and model.predict(*pairs, long="window") == whole
    cut = model.predict(*pairs, long="cut")
    assert [own["truncated"] for own in cut] == [False, True] and "evidence" not in cut[0]
    assert "1 pair was not read in full" in caplog.text
    assert whole[0]["probabilities"] == pytest.approx(cut[0]["probabilities"], abs=1e-5)


def test_pairs_that_fit_take_one_pass_and_a_dense_one_that_does_not_is_noticed(speller):
    model = ruled(speller)
    model.predict(FILLER, [FERRY] * len(FILLER))
    assert model.calls == [[(sentence, FERRY) for sentence in FILLER]]
    (found,) = model.predict(["Zzzzzzzzz zzzzzzzzz. " * 8 + FERRY], [FERRY])
    assert (found["label"], found["truncated"]) == ("entailment", False)


@pytest.mark.parametrize("place", [0, 30, 60])
def test_a_fact_is_found_anywhere_and_every_sentence_of_a_hypothesis_counts(speller, place):
    document = " ".join([*FILLER[:place], FERRY, STORM, "Masks do not reduce spread.", *FILLER[place:]])
    claims = [FERRY, f"{FERRY} {STORM}", f"{FERRY} {STORM} Bleach is a cure.", f"{FERRY} Masks reduce spread."]
    found = ruled(speller).predict([document] * 4, claims)
    assert [own["label"] for own in found] == ["entailment", "entailment", "neutral", "contradiction"]
    assert FERRY in document[slice(*found[0]["evidence"])] and "Masks" in document[slice(*found[3]["evidence"])]


def test_no_window_parts_a_claim_from_its_denial(tmp_path):
    sentences = [
        "After a long look at the books, the auditors found no sign that Harbor Tools Inc. paid a bribe to the inspector.",
        "It is not true, whatever the papers may have told their readers, that on Jan. 5 the ferry sank in the bay.",
        "Nobody who was in the hall that evening has ever said that at 9 p.m. the mayor left by the back door.",
    ]
    model = ruled(save_speller(tmp_path, words=" ".join(sentences)))
    model.predict([" ".join(sentences)], [FERRY], window=16)
    assert [premise for premise, _ in model.calls[-1]] == sentences


def test_a_premise_of_dots_is_read_in_windows_that_have_text(speller):
    model = ruled(speller)
    found, empty = model.predict([f"{'.' * 40_000} {FERRY}", "." * 400], [FERRY] * 2)
    assert found["label"] == "entailment" and empty["label"] is None and "no text" in empty["error"]
    assert len(model.calls[-1]) <= 2 and all(any(map(str.isalpha, premise)) for premise, _ in model.calls[-1])


def test_a_long_claim_is_read_up_to_the_encoders_limit_and_never_cut(trained):
    model, claim = nli_dist.load_model(trained()), "the man is running and " * 27
    assert model.max_length < model.count_tokens([claim])[0] < 150
    first, second = model.predict([SENTENCES[0]] * 2, [claim + "singing", claim + "eating"])
    assert first["probabilities"] != second["probabilities"] and not first["truncated"]
    for refused in (model.predict(["A man."], [claim * 2]), model.predict(["A man."], [claim], max_length=128)):
        assert (refused[0]["label"], refused[0]["probabilities"]) == (None, None) and "never cut" in refused[0]["error"]


def test_with_cut_the_expert_sees_what_the_network_does(trained):
    model = nli_dist.load_model(trained("debias={rule: expert, strength: 0.33}"), long="cut", max_length=15)
    claim = "The man is running and wearing red today"
    pairs = [SENTENCES[0]] * 2, [claim, f"{claim} actually not sleeping"]
    first, second = model.predict(*pairs)
    assert first["truncated"] and first["probabilities"] == pytest.approx(second["probabilities"], abs=1e-6)
    assert model.truncated_pair("A man.", "The man " * 20) == ["A man.", "The man " * 4 + "The"]
    as_teacher = model.as_teacher().read(*pairs, ["expert"]).rules["expert"][1]
    np.testing.assert_array_equal(as_teacher, model.expert.log_probabilities(*pairs))


def test_max_length_goes_up_to_the_encoders_limit_and_leaves_the_model_alone(trained, tmp_path):
    model, pair = nli_dist.load_model(trained(), long="cut"), ([" ".join(SENTENCES[:13])], [CLAIM])
    longer = model.predict(*pair, max_length=160)[0]
    assert not longer["truncated"] and model.predict(*pair)[0]["truncated"]
    assert longer["probabilities"] != pytest.approx(model.predict(*pair)[0]["probabilities"], abs=1e-6)
    for where, limit in ((model, 160), (save_classifier(tmp_path), POSITIONS)):
        with pytest.raises(InputError, match=f"encoder's limit, {limit}"):
            nli_dist.load_model(where, max_length=limit + 1)


def test_what_windows_cannot_read_is_reported_and_counted(trained, monkeypatch):
    model = nli_dist.load_model(trained())
    monkeypatch.setattr("nli_dist.inference.windows.MAX_WINDOWS", 5)
    found = model.predict([DOCUMENT, "", SENTENCES[0], None, "A man."], [CLAIM] * 4 + [DOCUMENT], on_error="report")
    errors = ["the limit is 5", "premise of pair 2", None, "premise of pair 4", "no room"]
    for own, error in zip(found, errors, strict=True):
        assert own.keys() == found[2].keys() and (own["label"] is None) == (error is not None)
        assert own["error"] is None if error is None else error in own["error"]
    result = nli_dist.evaluate(model, [ROWS[0], ROWS[1] | {"hypothesis": DOCUMENT}, ROWS[2] | {"premise": "🐈"}])
    scores = result["sets"]["data"]
    assert (scores["n"], scores["unreadable"], scores["too_long"], np.sum(scores["confusion"])) == (3, 2, 1, 1)
    assert "It cannot read 1 row of 3 either whole or in windows" in result["findings"][0]
    for wrong, message in (
        ({"long": "windows"}, "Did you mean"),
        ({"long": "cut", "window": 9}, 'do not apply with `long="cut"`'),
        ({"min_confidence": 80}, "from 0 to 1"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(["A man."], [CLAIM], **wrong)


def test_other_labels_need_the_one_that_a_window_can_establish(tmp_path):
    model = nli_dist.load_model(save_classifier(tmp_path, labels=("unsupported", "supported")))
    short, long = model.predict([SENTENCES[0], DOCUMENT], [CLAIM] * 2)
    assert short["label"] and long["label"] is None and "no way to combine windows" in long["error"]
    with pytest.raises(InputError, match="unsupported, supported with `window_label`"):
        model.predict([DOCUMENT], [CLAIM], long="window")
    (found,) = model.predict([DOCUMENT], [CLAIM], window=1, window_label="SUPPORTED")
    best = max(own["probabilities"]["supported"] for own in model.predict(SENTENCES, [CLAIM] * len(SENTENCES)))
    assert found["probabilities"]["supported"] == pytest.approx(best, abs=1e-5)


def test_other_labels_read_a_pair_whole_while_the_encoder_takes_it(trained):
    model = nli_dist.load_model(trained(), labels={"entailment": "same"})
    pair = [" ".join(SENTENCES[:13])], [CLAIM]
    assert model.predict(*pair, long="cut")[0]["truncated"]
    assert model.predict(*pair) == model.predict(*pair, max_length=160)


@pytest.mark.slow
def test_calibration_reads_documents_as_check_does_and_short_pairs_once(speller):
    model, rows = ruled(speller), []
    for n in range(12):
        fact = f"Row {n} lists rope."
        rows += [(fact, fact, "entailment"), (fact, FERRY, "neutral"), (LEDGER, FILLER[n], "entailment")]
        rows += [(LEDGER, f"{FILLER[n]} {FERRY}", "neutral")]
    rows.append((FERRY, f"{FERRY} {STORM}", "neutral"))
    table = [dict(zip(("premise", "hypothesis", "label"), row, strict=True)) for row in rows]
    model.expert = nli_dist.load_model(speller)
    chosen = choose_and_score(model, DebiasSection(), InputSet.of(table, None).load(), {})
    assert len(model.calls) == 3 and model.calls[-1] == [(FERRY, FERRY), (FERRY, STORM)]
    assert chosen.operating_point.rows == 49 and chosen.sets["validation"].windowed == 24
    model.temperatures, model.operating_point = chosen.temperatures, chosen.operating_point
    passed = [
        model.check(hypothesis, premise)["supported"] for premise, hypothesis, label in rows if label == "entailment"
    ]
    assert chosen.operating_point.thresholds[0].recall == pytest.approx(np.mean(passed), abs=1e-4) != 0
    again = nli_dist.evaluate(model, table)["sets"]["data"]
    assert again["confusion"] == chosen.sets["validation"].confusion
    assert again["calibration"]["expected_error"] == pytest.approx(chosen.sets["validation"].calibration.expected_error)


@pytest.mark.slow
def test_an_operating_point_is_fitted_for_a_stock_model_and_saved(trained, speller, tmp_path):
    rows = [
        {"premise": " ".join(FILLER[n : n + 20]), "hypothesis": claim, "label": label}
        for n in range(12)
        for claim, label in ((FILLER[n], "entailment"), (FERRY, "non-entailment"))
    ]
    file = write_rows(tmp_path / "documents.jsonl", rows)
    data = f"data.train={file}", f"data.validation={file}", f"data.max_length={LONGEST}"
    run = trained(f"train.init_from={speller}", "train.max_steps=0", "debias.calibrate=true", *data)
    model, scores = nli_dist.load_model(run), json.loads((run / "metrics.json").read_text())["sets"]["validation"]
    assert (model.operating_point.rows, model.default_window, scores["truncated"], scores["windowed"]) == (
        24,
        None,
        0,
        24,
    )
    assert scores["accuracy"] == 1 and scores["frontier"]["expert"]
    assert model.check(FILLER[0], rows[0]["premise"], min_precision=0.9)["supported"]
    copied = nli_dist.load_model(trained(f"train.init_from={run}", "train.max_steps=0"))
    assert (copied.operating_point, copied.default_window) == (model.operating_point, None)


def test_the_commands_give_what_python_does(cli, trained, tmp_path):
    rows = [row | {"premise": DOCUMENT} if n % 3 == 1 else row for n, row in enumerate(ROWS[:9])]
    file, model = write_rows(tmp_path / "long.jsonl", rows), nli_dist.load_model(trained())
    wanted = model.predict(*texts(rows))
    least = float(np.median([own["probabilities"][own["label"]] for own in wanted])) - 1e-6
    gaps = write_rows(tmp_path / "gaps.jsonl", [empty := rows[0] | {"premise": ""}, *rows[:4], empty, *rows[4:], empty])
    code, out, err = cli("predict", trained(), gaps, "--min-confidence", least, "--on-error", "report")
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and [line["id"] for line in lines] == list(range(1, 13)) and "3 pairs could not" in err
    assert [line["id"] for line in lines if line["error"] == "The premise is empty."] == [1, 6, 12]
    scored = [line for line in lines if not line["error"]]
    assert [line["label"] for line in scored] == [
        own["label"] if own["probabilities"][own["label"]] >= least else None for own in wanted
    ] and sum(line["label"] is None for line in scored) == 4
    assert "3 pairs were read in windows" in cli("evaluate", trained(), file, "--stress-rows", 5)[1]
    for found in (scored, read_lines(tmp_path / "reports/evaluate/predictions.jsonl")):
        assert [line["evidence"] for line in found] == [own["evidence"] for own in wanted]
    assert "3 pairs were truncated." in cli("evaluate", trained(), file, "--long", "cut", "--stress-rows", 0)[1]
    code, out, _ = cli("compare", trained(), trained("method.name=ldcrn"), "--on", file, "--long", "window")
    assert code == 0 and "truncated" not in out and "in windows of up to" in out
