"""Calibration, coverage, and the scores of two-way sets."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.calibration import fit_temperature
from tests.support.tiny import read_lines, texts, write_rows


@pytest.fixture(scope="module")
def learned(trained, tmp_path_factory):
    """Gives a run that has had rows enough to learn something."""
    rows = write_rows(tmp_path_factory.mktemp("more") / "train.jsonl", generate(700, 0))
    return partial(trained, f"data.train={rows}", "train={epochs: 4, batch_size: 25, lr: 3e-3, warmup_steps: 2}")


@pytest.mark.parametrize("from_model", [(0, 1, 2), (0, 1, 1)])
def test_the_temperature_that_made_the_labels_is_found(from_model):
    random = np.random.default_rng(0)
    logits = 4 * random.normal(size=(20_000, 3))
    gold = (softmax(logits / 2.5, axis=1).cumsum(1) < random.random((len(logits), 1))).sum(1)
    assert fit_temperature(
        logits, np.eye(max(from_model) + 1, dtype=bool)[np.array(from_model)[gold]], from_model
    ) == pytest.approx(2.5, rel=0.04)


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    # Eight rows give a target of 9/10, which a margin of 2 has at a temperature of 2 / ln 9.
    assert fit_temperature(np.tile([2.0, 0.0], (8, 1)), np.tile([True, False], (8, 1)), (0, 1)) == pytest.approx(
        2 / np.log(9), abs=1e-3
    )


@pytest.mark.slow
def test_a_run_is_calibrated_after_its_rule_and_keeps_its_answers(learned, recipe):
    rule, rows = "debias={rule: expert, strength: 0.33}", read_lines(Path(recipe["data"]["validation"]))
    runs = learned(rule), learned(rule, "debias.calibrate=false")
    after, before = (
        np.array([list(a["probabilities"].values()) for a in nli_dist.load_model(run).predict(*texts(rows))])
        for run in runs
    )
    temperatures = [json.loads((run / "metrics.json").read_text())["temperature"] for run in runs]
    assert temperatures[0] != 1 == temperatures[1]
    np.testing.assert_allclose(after, softmax(np.log(before) / temperatures[0], axis=1), atol=1e-6)
    gold = [nli_dist.load_model(runs[0]).labels.index(row["label"]) for row in rows]
    losses = [log_loss(gold, softmax(np.log(after) * factor, axis=1)) for factor in (0.7, 1, 1.4)]
    assert losses[1] == min(losses)


def test_coverage_auroc_and_balanced_accuracy_match_the_rows(learned, tmp_path):
    rows = [
        row | {"label": "entailment" if row["label"] == "entailment" else "non-entailment"} for row in generate(2500, 3)
    ]
    sets = nli_dist.evaluate(learned(), {"two": rows, "three": generate(20, 1)}, out=tmp_path)["sets"]
    lines = [line for line in read_lines(tmp_path / "predictions.jsonl") if line["set"] == "two"]
    gold, answers = (np.array([line[key] == "entailment" for line in lines]) for key in ("gold", "label"))
    assert sets["two"]["auroc"] == pytest.approx(
        roc_auc_score(gold, [line["probabilities"]["entailment"] for line in lines])
    )
    assert sets["two"]["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(gold, answers))
    assert "auroc" not in sets["three"]
    sure = np.array([max(line["probabilities"].values()) for line in lines])
    for point in sets["two"]["coverage"]:
        kept = sure >= point["min_confidence"]
        assert point["coverage"] == kept.mean()
        assert point["accuracy"] == (pytest.approx((gold == answers)[kept].mean()) if kept.any() else None)
    assert len({point["n"] for point in sets["two"]["coverage"]}) > 2


def test_labels_that_take_one_name_add_their_calibrated_probabilities(learned):
    model, pairs = nli_dist.load_model(learned()), texts(generate(5, 9))
    two = nli_dist.load_model(model, labels={"neutral": "other", "contradiction": "other"})
    assert model.temperature != 1
    for three, found in zip(model.predict(*pairs), two.predict(*pairs), strict=True):
        assert found["probabilities"]["entailment"] == pytest.approx(three["probabilities"]["entailment"], abs=1e-6)


def test_two_way_rows_among_three_way_ones_give_the_same_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (20_000, 3))
    gold = (logits / 2.5 + rng.gumbel(size=logits.shape)).argmax(1)
    possible = np.eye(3, dtype=bool)[gold]
    possible[(np.arange(20_000) % 2 == 0) & (gold > 0)] = False, True, True
    assert fit_temperature(logits, possible, (0, 1, 2)) == pytest.approx(2.5, rel=0.04)
