"""Starting a run from a trained model, with `train.init_from` or `encoder=RUN`."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import nli_dist
from nli_dist import InputError
from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from nli_dist.training.loop import read_rows_here
from tests.support.commands import write_recipe
from tests.support.jobs import Crash, assert_same_weights, crashing, last_weights, local_job, run_here
from tests.support.own import VERDICTS, two_way
from tests.support.tiny import texts, write_rows

pytestmark = [pytest.mark.usefixtures("process_group"), pytest.mark.slow]

PAIRS = texts(generate(12, 9))


@pytest.fixture
def job(recipe, tmp_path):
    return lambda *overrides, name="run": local_job(recipe, [f"output_dir={tmp_path / name}", *overrides])


def probabilities(model, labels=NLI, **options):
    return [
        [row["probabilities"][label] for label in labels]
        for row in nli_dist.load_model(model).predict(*PAIRS, **options)
    ]


def stock_classifier(encoder, folder, labels):
    import transformers

    torch.manual_seed(1)
    names = {"id2label": dict(enumerate(labels))} if labels else {"num_labels": 3}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(encoder, **names).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    with torch.no_grad():
        return model(**tokenizer(*PAIRS, padding=True, return_tensors="pt")).logits.softmax(1).numpy()


@pytest.mark.parametrize(
    ("first", "second"),
    [("baseline", "baseline"), ("baseline", "ldcrn"), ("multihead", "product"), ("ldcrn", "ldcrn")],
)
def test_zero_steps_give_the_earlier_runs_probabilities(job, trained, tmp_path, first, second):
    earlier = trained(*[f"method.name={first}"] * (first != "baseline"))
    metrics = run_here(job(f"train.init_from={earlier}", f"method.name={second}", "train.max_steps=0", "seed=5"))
    assert (metrics["steps"], metrics["notices"]) == (0, [])
    np.testing.assert_allclose(
        probabilities(tmp_path / "run", rule="none"), probabilities(earlier, rule="none"), atol=1e-6
    )
    if first == second:  # on the same data, it chooses the same debiasing too
        np.testing.assert_allclose(probabilities(tmp_path / "run"), probabilities(earlier), atol=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "electra"])
def test_a_hugging_face_head_is_kept_with_its_labels_matched_by_name(job, encoders, tmp_path, architecture):
    expected = stock_classifier(encoders(architecture), tmp_path / "stock", ["CONTRADICTION", "ENTAILMENT", "NEUTRAL"])
    run_here(job(f"train.init_from={tmp_path / 'stock'}", "method.name=ldcrn", "train.max_steps=0"))
    np.testing.assert_allclose(probabilities(tmp_path / "run", rule="none"), expected[:, [1, 2, 0]], atol=1e-5)


def test_a_head_without_names_needs_them(job, encoders, tmp_path):
    expected = stock_classifier(encoders("bert"), tmp_path / "stock", None)
    settings = f"train.init_from={tmp_path / 'stock'}", "train.max_steps=0"
    with pytest.raises(InputError, match=r"train\.init_labels=\[entailment,neutral,contradiction\]"):
        job(*settings)
    run_here(job(*settings, "train.init_labels=[neutral, contradiction, entailment]"))
    np.testing.assert_allclose(probabilities(tmp_path / "run"), expected[:, [2, 0, 1]], atol=1e-5)


def test_a_run_resumes_exactly_with_the_head_that_it_took_over(job, encoders, tmp_path):
    stock_classifier(encoders("electra"), tmp_path / "stock", NLI)  # its head has GELU, and LDCRN's own have tanh
    whole, broken = (job(f"train.init_from={tmp_path / 'stock'}", "method.name=ldcrn", name=name) for name in "ab")
    run_here(whole)
    with pytest.raises(Crash):
        run_here(broken, crashing(read_rows_here, 10))
    run_here(broken)
    assert_same_weights(last_weights(broken), last_weights(whole))


def test_a_three_way_head_stays_three_way_on_two_way_data(job, trained, tmp_path):
    data = f"data={{train: '{two_way(tmp_path, 100, 3)}', validation: 20}}"
    metrics = run_here(job(f"train.init_from={trained()}", data, "train.max_steps=4"))
    assert nli_dist.load_model(tmp_path / "run").labels == NLI
    assert list(metrics["sets"]["validation"]["labels"]) == ["entailment", "non-entailment"]


def test_other_labels_are_refused_but_the_encoder_alone_serves(job, trained, tmp_path):
    rows = [row | {"label": VERDICTS[row["label"]]} for row in generate(100, 3)]
    data = f"data={{train: '{write_rows(tmp_path / 'fever.jsonl', rows)}', validation: 20}}"
    with pytest.raises(InputError, match="the model's labels"):
        job(f"train.init_from={trained()}", data)
    run_here(job(f"encoder={trained()}", data, "train.max_steps=0"))
    before, after = (
        safetensors.torch.load_file(run / "model/model.safetensors") for run in (trained(), tmp_path / "run")
    )
    assert all(torch.equal(before[name], after[name]) == name.startswith("encoder.") for name in before)


def test_the_user_is_told_what_is_not_carried_over(job, trained, encoders, caplog):
    earlier = trained("method.name=ldcrn", "debias={rule: void, strength: 0.4}")
    prepared = job(f"train.init_from={earlier}", "train.max_steps=0", f"encoder={encoders('electra')}")
    assert "predicts with the rule 'void' at 0.4" in caplog.text and "is not used: the run starts from" in caplog.text
    (notice,) = run_here(prepared)["notices"]
    assert "but not from its probabilities" in notice


def test_a_run_is_held_to_the_weights_that_it_started_from(job, trained, tmp_path):
    shutil.copytree(trained(), tmp_path / "first")
    run_here(job(f"train.init_from={tmp_path / 'first'}", "train.max_steps=1"))
    shutil.copytree(trained("method.name=ldcrn"), tmp_path / "first", dirs_exist_ok=True)
    with pytest.raises(InputError, match="the model that it starts from has changed"):
        job(f"train.init_from={tmp_path / 'first'}", "train.max_steps=1")


def test_a_registered_model_is_a_start_too(job, recipe, cli, tmp_path):
    run_here(job(name="first"))
    code, out, err = cli("train", write_recipe(tmp_path, recipe), "output_dir=first", "mlflow.register=m", "--json")
    assert code == 0 and json.loads(out)["registered_version"] == 1, err
    expected = probabilities(tmp_path / "first")
    shutil.rmtree(tmp_path / "first")
    run_here(job("train.init_from=models:/m@challenger", "train.max_steps=0"))
    assert probabilities(tmp_path / "run") == expected
