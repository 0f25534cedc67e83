"""Saying when text went unread, reading all of it in windows, abstaining, and pairs that cannot be scored."""

import json

import numpy as np
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.data.synthetic import generate
from nli_dist.inference.windows import deciding_window
from tests.support.classifiers import POSITIONS, save_classifier
from tests.support.tiny import read_lines, texts, write_rows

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


@pytest.mark.parametrize(
    ("probabilities", "wanted"),
    [
        ([[0.45, 0.5, 0.05], [0.4, 0.3, 0.3], [0.0, 0.0, 1.0], [0.35, 0.33, 0.32]], 1),
        ([[0.4, 0.6, 0.0], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]], 2),
        ([[0.1, 0.5, 0.4], [0.3, 0.7, 0.0]], 1),
    ],
)
def test_entailment_decides_then_contradiction_then_the_most_entailing(probabilities, wanted):
    assert deciding_window(np.array(probabilities), [0, 2]) == wanted


def test_a_long_pair_gets_the_answer_of_its_deciding_sentence(model):
    (found,) = model.predict([DOCUMENT], [CLAIM], long="window", window=1)
    each = model.predict(SENTENCES, [CLAIM] * len(SENTENCES))
    by_label = ([own for own in each if own["label"] == label] for label in ("entailment", "contradiction"))
    label, among = next(
        (pair for pair in zip(("entailment", "contradiction"), by_label, strict=True) if pair[1]), ("entailment", each)
    )
    best = max(among, key=lambda own: own["probabilities"][label])
    assert found["probabilities"] == pytest.approx(best["probabilities"], abs=1e-5) and found["truncated"] is False
    assert DOCUMENT[slice(*found["evidence"])] == SENTENCES[each.index(best)]


def test_cut_says_what_went_unread_and_a_pair_that_fits_is_unchanged(model, caplog):
    pairs = [f" {SENTENCES[0]} {SENTENCES[1]}", DOCUMENT], [CLAIM] * 2
    cut = model.predict(*pairs)
    assert [own["truncated"] for own in cut] == [False, True] and "evidence" not in cut[0]
    assert "1 pair was longer than the model takes, and was truncated. --long window" in caplog.text
    whole = model.predict(*pairs, long="window")
    assert [own["truncated"] for own in whole] == [False, False] and whole[0]["evidence"] == [0, len(pairs[0][0])]
    assert whole[0]["probabilities"] == pytest.approx(cut[0]["probabilities"], abs=1e-5)
    assert model.predict(*pairs) == cut


def test_max_length_goes_up_to_the_encoders_limit_and_leaves_the_model_alone(trained, tmp_path):
    model, pair = nli_dist.load_model(trained()), ([" ".join(SENTENCES[:13])], [CLAIM])
    longer = model.predict(*pair, max_length=160)[0]
    assert not longer["truncated"] and model.predict(*pair)[0]["truncated"]
    assert longer["probabilities"] != pytest.approx(model.predict(*pair)[0]["probabilities"], abs=1e-6)
    for where, limit in ((model, 160), (save_classifier(tmp_path), POSITIONS)):
        with pytest.raises(InputError, match=f"encoder's limit, {limit}"):
            nli_dist.load_model(where, max_length=limit + 1)


def test_what_windows_cannot_read_is_refused_or_reported(trained, monkeypatch):
    model = nli_dist.load_model(trained(), long="window")
    with pytest.raises(InputError, match="leaves no room for a window"):
        model.predict([SENTENCES[0]], [DOCUMENT])
    monkeypatch.setattr("nli_dist.inference.windows.MAX_WINDOWS", 5)
    found = model.predict([DOCUMENT, "", SENTENCES[0], None, "A man."], [CLAIM] * 4 + [DOCUMENT], on_error="report")
    errors = ["the limit is 5", "premise of pair 2", None, "premise of pair 4", "no room"]
    for own, error in zip(found, errors, strict=True):
        assert own.keys() == found[2].keys() and (own["label"] is None) == (error is not None)
        assert own["error"] is None if error is None else error in own["error"]
    for wrong, message in (
        ({"long": "windows"}, "Did you mean"),
        ({"long": "cut", "window": 9}, "only with --long"),
        ({"min_confidence": 80}, "from 0 to 1"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(["A man."], [CLAIM], **wrong)


def test_other_labels_need_the_one_that_a_window_can_establish(tmp_path):
    model = nli_dist.load_model(save_classifier(tmp_path, labels=("unsupported", "supported")))
    with pytest.raises(InputError, match="unsupported, supported with --window-label"):
        model.predict([DOCUMENT], [CLAIM], long="window")
    (found,) = model.predict([DOCUMENT], [CLAIM], long="window", window=1, window_label="SUPPORTED")
    best = max(own["probabilities"]["supported"] for own in model.predict(SENTENCES, [CLAIM] * len(SENTENCES)))
    assert found["probabilities"]["supported"] == pytest.approx(best, abs=1e-5)


def test_the_commands_give_what_python_does(cli, trained, tmp_path):
    rows = [row | {"premise": DOCUMENT} if n % 3 == 1 else row for n, row in enumerate(ROWS[:9])]
    file, model = write_rows(tmp_path / "long.jsonl", rows), nli_dist.load_model(trained())
    wanted = model.predict(*texts(rows), long="window")
    least = float(np.median([max(own["probabilities"].values()) for own in wanted])) - 1e-6
    gaps = write_rows(tmp_path / "gaps.jsonl", [empty := rows[0] | {"premise": ""}, *rows[:4], empty, *rows[4:], empty])
    code, out, err = cli(
        "predict", trained(), gaps, "--long", "window", "--min-confidence", least, "--on-error", "report"
    )
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0 and [line["id"] for line in lines] == list(range(1, 13)) and "3 pairs could not" in err
    assert [line["id"] for line in lines if line["error"] == "The premise is empty."] == [1, 6, 12]
    scored = [line for line in lines if not line["error"]]
    assert [line["label"] for line in scored] == [
        own["label"] if max(own["probabilities"].values()) >= least else None for own in wanted
    ] and sum(line["label"] is None for line in scored) == 4
    assert cli("evaluate", trained(), file, "--long", "window", "--stress-rows", 5)[0] == 0
    for found in (scored, read_lines(tmp_path / "reports/evaluate/predictions.jsonl")):
        assert [line["evidence"] for line in found] == [own["evidence"] for own in wanted]
    assert "3 pairs were truncated. --long window" in cli("evaluate", trained(), file, "--stress-rows", 0)[1]
    code, out, _ = cli("compare", trained(), trained("method.name=ldcrn"), "--on", file, "--long", "window")
    assert code == 0 and "truncated" not in out and "in windows of up to" in out
