"""Whichever rule and strength a user selects, the probabilities are calibrated for it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.calibration import fit_temperature, fit_temperatures
from nli_dist.evaluation.debias import Debias, Logits
from tests.support.tiny import read_lines, texts, write_rows

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    rows = write_rows(tmp_path_factory.mktemp("more") / "train.jsonl", generate(700, 0))
    schedule = "train={epochs: 4, batch_size: 25, lr: 3e-3, warmup_steps: 2}"
    return trained(f"data.train={rows}", schedule, "debias={rule: expert, strength: 0.5}")


def table(answers):
    return np.array([list(answer["probabilities"].values()) for answer in answers])


@pytest.mark.parametrize("strength", [0, 0.33, 0.62, 1, 1.7, 8, 60])
def test_an_interpolated_temperature_is_near_the_one_fitted_at_that_strength(strength):
    random = np.random.default_rng(0)
    sound, shortcut = 2 * random.normal(size=(2, 1500, 3))
    gold = (softmax(sound, axis=1).cumsum(1) < random.random((len(sound), 1))).sum(1)
    logits, debias = Logits(sound + shortcut, {"own": (sound + shortcut, shortcut)}), Debias("own", strength)
    possible = np.eye(3, dtype=bool)[gold]
    found = fit_temperatures(logits, possible, (0, 1, 2), Debias("own", 1)).at(debias)
    assert found == pytest.approx(
        fit_temperature(logits.at(debias), possible, (0, 1, 2), 10 * max(strength, 1)), rel=0.15
    )
    if strength == 1:  # these are the logits that made the labels
        assert found == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("selected", [{}, {"rule": "none"}, {"strength": 0.33}, {"rule": "expert", "strength": 0.15}])
def test_no_other_temperature_suits_the_selected_rule_better(run, recipe, selected):
    rows, model = read_lines(Path(recipe["data"]["validation"])), nli_dist.load_model(run)
    found, gold = table(model.predict(*texts(rows), **selected)), [model.labels.index(row["label"]) for row in rows]
    losses = [log_loss(gold, softmax(np.log(found) * factor, axis=1)) for factor in (0.8, 1, 1.25)]
    assert losses[1] == min(losses)


def test_the_temperature_follows_the_debiasing_and_metrics_has_the_chosen_one(run, recipe):
    model, chosen = nli_dist.load_model(run), json.loads((run / "metrics.json").read_text())["temperature"]
    assert model.temperature == chosen
    model.debias = model.debias_with("none", None)
    assert abs(np.log(model.temperature / chosen)) > 0.25
    assert nli_dist.evaluate(run, recipe["data"]["validation"], rule="none")["temperature"] == model.temperature


def test_an_export_an_expert_and_merged_labels_have_the_temperature_without_debiasing(run, tmp_path):
    import transformers

    model, pairs = nli_dist.load_model(run), texts(generate(8, 5))
    wanted = table(model.predict(*pairs, rule="none"))
    np.testing.assert_allclose(np.exp(model.log_probabilities(*pairs)), wanted, atol=1e-5)
    nli_dist.export(run, tmp_path, rule="none")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(*pairs, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)(**inputs).logits
    np.testing.assert_allclose(logits.softmax(1), wanted, atol=1e-5)
    model.debias = Debias()
    two = nli_dist.load_model(model, labels={"neutral": "other", "contradiction": "other"})
    np.testing.assert_allclose(table(two.predict(*pairs))[:, 0], wanted[:, 0], atol=1e-5)


def test_a_run_of_no_steps_that_fits_nothing_keeps_every_temperature(run, trained):
    again = trained(f"train.init_from={run}", "train.max_steps=0", "debias.calibrate=false")
    pairs = texts(generate(8, 5))
    wanted = table(nli_dist.load_model(run).predict(*pairs, rule="none"))
    np.testing.assert_allclose(table(nli_dist.load_model(again).predict(*pairs)), wanted, atol=1e-5)


def test_a_released_model_keeps_its_one_temperature_under_every_rule():
    model = nli_dist.load_model(STORED / "v3/model")
    stored = json.loads((STORED / "v3/model/nli_dist.json").read_text())["temperature"]
    for debias in (Debias(), Debias("expert", 0.2), Debias("expert", 7)):
        model.debias = debias
        assert model.temperature == stored != 1
