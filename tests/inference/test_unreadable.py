"""A pair in which the tokenizer knows no word gets no label, and the other pairs of its batch get theirs."""

from pathlib import Path

import numpy as np
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.debias import Logits
from tests.support.classifiers import save_classifier
from tests.support.tiny import texts

STORED = Path(__file__).parents[1] / "stored" / "v3" / "model"
ENGLISH, THAI = "A man is not sleeping.", "แมวนอนอยู่บนเก้าอี้"
UNREADABLE = [
    ("🐈 🪑", "🐕", "the premise or the hypothesis"),
    (THAI, ENGLISH, "the premise"),
    (ENGLISH, THAI, "the hypothesis"),
    (ENGLISH, f"{THAI} . {THAI} ...", "the hypothesis"),
    (ENGLISH, "🐈 .", "the hypothesis"),
]


@pytest.fixture(scope="module", params=["ours", "bert", "albert"])
def model(request, tmp_path_factory):
    ours = request.param == "ours"
    return nli_dist.load_model(STORED if ours else save_classifier(tmp_path_factory.mktemp("stock"), request.param))


@pytest.mark.parametrize("on_error", ["raise", "report"])
@pytest.mark.parametrize(("premise", "hypothesis", "side"), UNREADABLE, ids=range(len(UNREADABLE)))
def test_an_unreadable_pair_gets_no_label_and_the_others_are_answered(model, premise, hypothesis, side, on_error):
    premises, hypotheses = texts(generate(2, 1))
    first, found, last = model.predict(
        [premises[0], premise, premises[1]], [hypotheses[0], hypothesis, hypotheses[1]], on_error=on_error
    )
    assert [first, last] == model.predict(premises, hypotheses, on_error=on_error)
    assert (found["label"], found["probabilities"]) == (None, None)
    assert f"knows no word of {side}, so" in found["error"]
    assert model.predict([premise], [hypothesis], on_error=on_error) == [found]
    assert model.unreadable([premises[0], premise], [hypotheses[0], hypothesis]) == [None, found["error"]]


def test_with_cut_only_what_is_left_of_a_text_counts(model):
    pair = [f"{THAI} " * 300 + ENGLISH], [ENGLISH]
    assert "knows no word of the premise" in model.predict(*pair, long="cut")[0]["error"]
    assert model.predict(*pair)[0]["label"] in model.labels


@pytest.mark.parametrize("erased", ["\u0301", "\u0301 \u0301"])
def test_text_that_the_normaliser_erases_is_unreadable(model, erased):
    assert not model.architecture.stock_tokenizer.tokenize(erased) or model.architecture.config.model_type == "albert"
    assert "the premise" in model.predict([erased], [ENGLISH])[0]["error"]


@pytest.mark.parametrize("premise", [f"🐈 {ENGLISH}", f"{THAI} man", "...", "." * 300 + ENGLISH], ids=range(4))
def test_one_known_word_is_enough_and_so_is_punctuation_that_was_read_whole(model, premise):
    if model.architecture.config.model_type == "albert":
        premise = premise.replace(".A", ". A")
    assert model.predict([premise], [ENGLISH])[0]["label"] in model.labels


def test_digits_count_unless_the_words_beside_them_were_lost(tmp_path):
    for file in save_classifier(tmp_path).glob("tokenizer*"):
        file.unlink()
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nman\n3\n!\n")
    premises = ["3", "3 €", "3 man", f"{THAI} 3 {THAI}", "\u200b", "€!"]
    reasons = nli_dist.load_model(tmp_path).unreadable(premises, ["man"] * 6)
    assert [reason is None for reason in reasons] == [True, True, True, False, False, False]


def test_a_byte_level_tokenizer_reads_everything(tmp_path):
    model = nli_dist.load_model(save_classifier(tmp_path, "qwen2"))
    assert model.unreadable(["🐈", THAI, "עץ", ENGLISH], ["?"] * 4) == [None] * 4


def test_an_unreadable_window_does_not_decide(monkeypatch):
    model = nli_dist.load_model(STORED, long="window", window=12, max_length=24)

    def entails_only_thai(self, premises, hypotheses, rules):
        return Logits(np.array([[0, 5, 0] if "man" in premise else [9, 0, 0] for premise in premises], float))

    monkeypatch.setattr(type(model), "_network_logits", entails_only_thai)
    premise = f"{THAI} {THAI} . " * 30 + ENGLISH
    found, unread = model.predict([premise, f"{THAI} . " * 30], [ENGLISH] * 2, rule="none")
    assert (found["label"], found["truncated"]) == ("neutral", True)
    assert ENGLISH in premise[slice(*found["evidence"])]
    assert (unread["label"], unread["evidence"]) == (None, None)
