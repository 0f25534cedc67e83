"""What `Classifier.predict` takes, its limits, and `--model-labels`."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.batches import BATCH_ROWS, BATCH_TOKENS, by_length
from nli_dist.inference.classifier import MAX_STRENGTH
from nli_dist.inference.model_labels import ModelLabelsError, stock_names
from nli_dist.labels import BINARY, NLI
from nli_dist.wording import naming_flags
from tests.support.classifiers import save_classifier
from tests.support.tiny import texts, write_rows

PAIRS = texts(generate(9, 1))
STORED = Path(__file__).parents[1] / "stored" / "v1" / "model"
FEVER = ("supports", "not enough info", "refutes")
TO_NLI = {"SUPPORTS": "entailment", "Not Enough Info": "Neutral", "REFUTES": "contradicts"}
TO_BINARY = {"SUPPORTS": "entailment", "NOT ENOUGH INFO": "non-entailment", "REFUTES": "not_entailment"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    ours = shutil.copytree(STORED, root / "ours")
    card, names = json.loads((ours / "nli_dist.json").read_text()), dict(zip(NLI, FEVER, strict=True))
    aligned = {artifact: names[label] for artifact, label in card["aligned_labels"].items()}
    card |= {"labels": FEVER, "aligned_labels": aligned, "debias": {"rule": "none", "strength": 0}}
    (ours / "nli_dist.json").write_text(json.dumps(card))
    return {
        "ours": ours,
        "stock": save_classifier(root / "stock", labels=[name.upper() for name in FEVER]),
        "unnamed": save_classifier(root / "unnamed", labels=["LABEL_0", "LABEL_1", "LABEL_2"]),
    }


@pytest.fixture(params=["ours", "stock"])
def model(request, folders):
    return nli_dist.load_model(folders[request.param])


def table(answers):
    return np.array([list(answer["probabilities"].values()) for answer in answers])


def test_columns_of_any_kind_are_paired_by_position(model):
    frame = pd.DataFrame({"p": PAIRS[0], "h": PAIRS[1]}).sample(frac=1, random_state=0)
    expected = model.predict(frame.p.tolist(), frame.h.tolist())
    assert model.predict(frame.p, frame.h) == expected != model.predict(*PAIRS)
    for kind in (tuple, iter, np.array, pa.array, lambda column: pa.chunked_array([column[:2], column[2:]])):
        assert model.predict(kind(frame.p.tolist()), kind(frame.h.tolist())) == expected


@pytest.mark.slow
def test_columns_of_a_shuffled_dataset_are_paired_by_position(model):
    import datasets

    rows = datasets.Dataset.from_dict({"p": PAIRS[0], "h": PAIRS[1]}).shuffle(seed=0)
    assert model.predict(rows["p"], rows["h"]) == model.predict(rows[:]["p"], rows[:]["h"])


def test_pairs_are_taken_as_a_cross_encoder_takes_them(model):
    expected, pairs = model.predict(*PAIRS), list(zip(*PAIRS, strict=True))
    for given in (pairs, tuple(map(list, pairs)), zip(*PAIRS, strict=True), np.array(pairs), pd.Series(pairs)):
        assert model.predict(given) == expected
    assert model.predict(pairs[:2]) == model.predict(PAIRS[0][:2], PAIRS[1][:2])
    (alone,) = model.predict(pairs[:1])
    assert model.predict(*pairs[0]) == model.predict(pairs[0]) == model.predict(list(pairs[0])) == alone


def test_what_could_mean_several_things_is_refused(model):
    table = pd.DataFrame({"p": PAIRS[0], "h": PAIRS[1]})
    for given in ("ab", ["ab"], ["ab"] * 3, table.p[:2], [("a", "b", "c")], [{"a": 1, "b": 2}], table, pa.table(table)):
        with pytest.raises(InputError, match=r"or a list of \(premise, hypothesis\) pairs"):
            model.predict(given)
    for given in ((["a", "b"], None), ("a", ["b", "c"]), (["a", "b"], "c")):
        with pytest.raises(InputError, match="stands where a list is needed"):
            model.predict(*given)


def test_what_has_no_order_or_is_not_text_is_refused(model):
    for given in ("a", b"a", {"a"}, {"a": "b"}, {"a": "b"}.keys(), pd.DataFrame({"a": ["b"]}), np.array("a"), None, []):
        with pytest.raises(InputError, match="Give a list of premises"):
            model.predict(given, ["a"])
    for given in ([None], pd.Series([np.nan]), pa.array([None], pa.string()), [" "], ["a \ud83d"]):
        with pytest.raises(InputError, match="The hypothesis of pair 1"):
            model.predict(["a"], given)


def test_text_that_the_tokenizer_does_not_know_gives_one_notice(model, caplog):
    model.predict(*PAIRS)
    assert not caplog.records
    for _ in range(2):
        model.predict(["the man is running"], ["man 在跑步"])
    assert len(caplog.records) == 1 and "75% of the hypotheses' tokens are unknown" in caplog.text
    assert model.warn_of_unknown("ocnli", ["男人"], ["man"]) and "In ocnli, 100% of the premises'" in caplog.text
    assert not model.warn_of_unknown("empty", [], [])


def test_a_truncated_pair_gives_a_notice(model, caplog):
    model.predict(["man " * 600, "man"], ["man", "man"], long="cut")
    assert "1 pair was not read in full" in caplog.text


def test_no_strength_gives_nan():
    model = nli_dist.load_model(STORED)
    np.testing.assert_allclose(table(model.predict(*PAIRS, rule="expert", strength=MAX_STRENGTH)).sum(1), 1)
    for strength in (1e308, MAX_STRENGTH + 1, np.nan, -1):
        with pytest.raises(InputError, match="at most 100"):
            model.predict(*PAIRS, strength=strength)
    for parameter in model.method.parameters():
        parameter.data.fill_(3e38)
    with pytest.raises(InputError, match="not finite"):
        model.predict(*PAIRS)


def test_batches_are_bounded_by_tokens_and_keep_kinds_apart():
    rng = np.random.default_rng(0)
    lengths, kinds = np.append(rng.choice([5, 9, 40, 300, 512], 2000), BATCH_TOKENS + 1), rng.integers(2, size=2001)
    batches, restore = by_length(lengths, kinds)
    assert np.concatenate(batches)[restore].tolist() == list(range(2001)) and len(batches) < 70
    for rows in batches:
        assert len(rows) <= BATCH_ROWS and len(set(kinds[rows])) == 1
        assert len(rows) * lengths[rows].max() <= BATCH_TOKENS or len(rows) == 1


def test_rows_taken_a_few_at_a_time_give_the_same_logits(model, monkeypatch):
    pairs = [*PAIRS[0], "man " * 600], [*PAIRS[1], "man"]
    whole = model.logits(*pairs, model.rules)
    monkeypatch.setattr("nli_dist.inference.classifier.CHARACTERS_AT_ONCE", 200)
    parts = model.logits(*pairs, model.rules)
    assert parts.truncated == whole.truncated > 0
    for debias in (Debias(), *(Debias(rule, 0.5) for rule in model.rules)):
        np.testing.assert_allclose(parts.at(debias), whole.at(debias), atol=1e-5)


def test_a_mapping_renames_a_copy(model, caplog):
    before = model.predict(*PAIRS)
    renamed = nli_dist.load_model(model, labels=TO_NLI)
    assert renamed.labels == NLI and set((renamed.aligned_labels or {}).values()) <= set(NLI)
    assert np.array_equal(table(renamed.predict(*PAIRS)), table(before))
    assert model.labels == FEVER and model.predict(*PAIRS) == before and not caplog.records


def test_labels_given_one_name_add_their_probabilities(model):
    expected = table(model.predict(*PAIRS)) @ [[1, 0], [0, 1], [0, 1]]
    merged = pickle.loads(pickle.dumps(nli_dist.load_model(model, labels=TO_BINARY)))
    assert merged.labels == BINARY
    np.testing.assert_allclose(table(merged.predict(*PAIRS)), expected, atol=1e-6)
    if model.expert is not None:
        own, summed = (np.exp(each.expert.log_probabilities(*PAIRS)) for each in (model, merged))
        np.testing.assert_allclose(summed, own @ [[1, 0], [0, 1], [0, 1]], atol=1e-6)
        model.debias = Debias("expert", 0.5)
        with pytest.raises(InputError, match="Map them to contradiction and neutral"):
            nli_dist.load_model(model, labels=TO_BINARY)


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_a_fact_checking_model_is_scored_on_a_two_way_set(folders, kind, tmp_path):
    rows = [row | {"label": BINARY[number % 2]} for number, row in enumerate(generate(30, 4))]
    answers = nli_dist.load_model(folders[kind]).predict(*texts(rows))
    hits = [(a["label"] == "supports") == (row["label"] == "entailment") for a, row in zip(answers, rows, strict=True)]
    result = nli_dist.evaluate(folders[kind], write_rows(tmp_path / "hans.jsonl", rows), model_labels=TO_NLI)
    assert result["sets"]["hans"]["accuracy"] == np.mean(hits)


def test_unnamed_logits_are_named_by_a_list_or_by_number(folders, caplog):
    for labels in (["c", "n", "e"], {"LABEL_2": "entailment", "0": "contradiction", 1: "neutral"}):
        assert nli_dist.load_model(folders["unnamed"], labels=labels).labels == NLI[::-1]
    assert not caplog.records
    for labels, message in (
        (None, "does not name its labels"),
        ({"0": "entailment"}, "does not name its labels"),
        (["yes", "no"], "a list of 3 labels"),
        (["yes"] * 3, "two or more"),
        (["yes", "no", " "], "is empty"),
        ({"0": "yes", "LABEL_0": "no"}, "two names"),
        ({"0": "yes", "1": "no", "2": "-"}, "cannot drop"),
    ):
        with pytest.raises(InputError, match=message):
            nli_dist.load_model(folders["unnamed"], labels=labels)


@pytest.mark.parametrize(
    ("kind", "labels", "expected", "notice"),
    [
        ("ours", NLI, FEVER, "is not used for"),
        ("ours", {"true": "entailment"}, FEVER, "has no label 'true'"),
        ("stock", {"SUPPORT": "yes", "REFUTES": "no"}, (*FEVER[:2], "no"), "has no label 'support'"),
        ("stock", FEVER[::-1], FEVER[::-1], "(`labels` in load_model) makes them refutes"),
        ("stock", {"LABEL_0": "yes"}, ("yes", *FEVER[1:]), "renames by number: supports to yes"),
    ],
)
def test_labels_that_may_be_meant_for_another_model_give_a_notice(folders, kind, labels, expected, notice, caplog):
    assert nli_dist.load_model(folders[kind], labels=labels).labels == expected
    assert notice in caplog.text


@pytest.mark.parametrize(
    ("labels", "for_a_command", "for_a_recipe"),
    [
        (None, "as in --model-labels entailment,neutral,", "as in train.init_labels=[entailment,neutral,"),
        (["yes", " "], "A label in --model-labels is empty.", "A label in train.init_labels is empty."),
        ({"0": "-"}, "--model-labels cannot drop", "train.init_labels cannot drop"),
    ],
)
def test_an_error_about_labels_can_name_a_recipes_setting(labels, for_a_command, for_a_recipe):
    with naming_flags(), pytest.raises(ModelLabelsError) as caught:
        stock_names("model", ["LABEL_0", "LABEL_1"], labels)
    assert for_a_command in str(caught.value)
    assert for_a_recipe in str(caught.value.for_setting("train.init_labels"))


def test_an_error_about_labels_keeps_the_models_name_as_it_is():
    name = "{setting} {0} --model-labels x"
    with pytest.raises(ModelLabelsError) as caught:
        stock_names(name, ["LABEL_0", "LABEL_1"], None)
    for error in (caught.value, caught.value.for_setting("method.teacher_labels"), copy.deepcopy(caught.value)):
        assert str(error).startswith(f"'{name}' does not name its labels")
