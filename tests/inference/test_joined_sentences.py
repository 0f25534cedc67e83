"""A claim that sums up distant sentences is read against those sentences together."""

import re

import pytest

from nli_dist.labels import BINARY
from tests.support.checkers import ANSWERS, FILLER, ruled, save_speller

FERRY, CREW = "The ferry sank in the bay.", "The crew swam ashore."
CLAIM = "The ferry sank and the crew swam ashore."
LEDGER = " ".join(FILLER[:12])
IN_TWO_WINDOWS = f"{FILLER[0]} {FILLER[1]} {FERRY} A myth."
SURE = [0.998, 0.001, 0.001]


def by_all_words(premise, hypothesis):
    """A text with all of the claim's words entails it, in whatever sentences they are."""
    claim, found = (set(re.findall(r"\w+", text.lower())) - {"and"} for text in (hypothesis, premise))
    return ANSWERS["contradiction"] if "myth" in found else SURE if claim <= found else ANSWERS["neutral"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_speller(tmp_path_factory.mktemp("speller"))


@pytest.fixture
def model(folder):
    return ruled(folder, by_all_words, window=24)


def premises(model):
    return [premise for call in model.calls for premise, _ in call]


def test_sentences_far_apart_support_a_claim_together_and_are_its_evidence(model):
    document = f"{FERRY} {LEDGER} {CREW}"
    result = model.check(CLAIM, document)
    crew, ferry = [len(document) - len(CREW), len(document)], [0, len(FERRY)]
    assert result["supported"] and f"{FERRY} {CREW}" in premises(model)
    assert result["claims"][0]["evidence"] == {"passage": 0, "span": crew, "also": [{"passage": 0, "span": ferry}]}
    assert result.to_pandas()["evidence_text"][0] == f"{CREW} … {FERRY}"
    (pair,) = model.predict([f"{document} {LEDGER}"], [CLAIM])
    assert (pair["label"], pair["evidence"]) == ("entailment", crew)
    assert not model.check(CLAIM, f"{FERRY} {LEDGER}")["supported"]


def test_sentences_of_several_passages_are_joined(model):
    result = model.check(CLAIM, [CREW, LEDGER, FERRY])
    assert result["claims"][0]["evidence"]["also"] == [{"passage": 2, "span": [0, len(FERRY)]}]
    assert f"[passage 0] {CREW} [passage 2] {FERRY}" in result._repr_html_()


@pytest.mark.parametrize("passages", [[f"A myth. {FERRY}", CREW], [FERRY, f"A myth. {CREW}"], [IN_TWO_WINDOWS, CREW]])
def test_a_sentence_that_its_own_window_denies_supports_nothing(model, passages):
    assert model.check(CLAIM, passages)["score"] < 0.05 and f"{FERRY} {CREW}" in premises(model)


def test_joined_sentences_never_contradict(folder):
    model = ruled(folder, lambda premise, _: ANSWERS["contradiction" if premise.count(".") > 1 else "neutral"])
    model.ignores_unrelated = True
    assert model.check(CLAIM, [FERRY, CREW])["claims"][0]["verdict"] == "unsupported"
    assert f"{FERRY} {CREW}" in premises(model)


def test_scattered_words_do_not_make_a_document_related(folder):
    model = ruled(folder, lambda *_: [0.6, 0.2, 0.2])
    scattered = ["A ferry.", "One sank.", "The crew.", "Row ashore."]
    assert model.check(CLAIM, scattered)["score"] == pytest.approx(model.check(CLAIM, scattered[-1])["score"])
    assert " ".join(scattered) in premises(model)


def test_nothing_is_joined_beyond_a_given_window_size_or_if_one_window_has_every_word(folder, model):
    model.check(CLAIM, [f"{FERRY} {CREW}", LEDGER, CREW])
    assert premises(model).count(f"{FERRY} {CREW}") == 1
    narrow = ruled(folder, by_all_words).reading(None, None, 8, None)
    assert not narrow.check(CLAIM, [FERRY, CREW])["supported"] and set(premises(narrow)) == {FERRY, CREW}


@pytest.mark.parametrize("other", ["It swam ashore with the crew.", "In the storm, its crew swam ashore."])
def test_a_sentence_that_refers_back_is_joined_only_with_the_one_before_it(folder, other):
    model = ruled(folder, by_all_words, window=None)
    assert not model.check(CLAIM, [FERRY, other])["supported"]
    model.check(CLAIM, [FERRY, f"{FILLER[0]} {FILLER[1]} {other} {FILLER[2]}"])
    assert [text for text in premises(model) if FERRY in text and other in text] == [f"{FERRY} {FILLER[1]} {other}"]


def test_joined_sentences_weigh_no_more_than_the_closest_window(folder):
    paraphrase = "All aboard got ashore."
    model = ruled(folder, lambda premise, _: SURE if premise == paraphrase else ANSWERS["neutral"])
    alone, among = (model.check(CLAIM, [paraphrase, *more])["score"] for more in ([], ["A ferry.", "The crew."]))
    assert among / (1 - among) > alone / (1 - alone) / 4
    assert f"{paraphrase} A ferry. The crew." in premises(model)


def test_nothing_is_joined_for_a_model_that_cannot_show_a_denial(tmp_path):
    model = ruled(save_speller(tmp_path, BINARY), lambda *_: [0.1, 0.9])
    model.check(CLAIM, [FERRY, CREW])
    assert premises(model) == [FERRY, CREW]
