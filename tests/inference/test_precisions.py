"""Predicting in bf16 and int8."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import nli_dist
from nli_dist.data.packing import View
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.inference import precision as precisions
from nli_dist.methods import METHODS
from nli_dist.models.cpu_kernels.int8 import Int8Linear, cpu_has_int8
from nli_dist.models.low_precision import Bf16Linear, lower_layers
from nli_dist.models.pretrained import Architecture
from tests.support.classifiers import FAMILIES, save_classifier
from tests.support.tiny import least_settings, texts, write_rows

pytestmark = pytest.mark.skipif(not cpu_has_int8(), reason="needs AVX2")

PAIRS = texts(generate(40, 1))
STORED = Path(__file__).parents[1] / "stored" / "v1" / "model"
SHORT = ("method.name=ldcrn", "train.max_steps=3")
LAYERS = {"bf16": Bf16Linear, "int8": Int8Linear}


@pytest.fixture(scope="module")
def stored():
    return nli_dist.load_model(STORED)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("stock"))


def table(answers):
    return np.array([list(answer["probabilities"].values()) for answer in answers])


def assert_close_at_each_precision(model, most=0.02):
    ways = [{"rule": "none"}, *({"rule": rule, "strength": 0.5} for rule in model.rules)]
    exact = [model.predict(*PAIRS, **way) for way in ways]
    for precision, kind in LAYERS.items():
        lowered = nli_dist.load_model(model, precision=precision)
        assert lowered.precision == precision and kind in map(type, lowered.network.modules())
        for way, expected in zip(ways, exact, strict=True):
            assert 0 < np.abs(table(lowered.predict(*PAIRS, **way)) - table(expected)).mean() < most
    assert model.precision == "fp32" and [model.predict(*PAIRS, **way) for way in ways] == exact


def test_a_model_is_close_at_each_precision_and_is_left_as_it_was(stock):
    model = nli_dist.load_model(stock)
    assert_close_at_each_precision(model)
    assert nli_dist.load_model(model, precision="fp32") is model


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_rule(trained, method):
    assert_close_at_each_precision(
        nli_dist.load_model(trained(f"method={least_settings(method)}", "train.max_steps=3"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_of_stock_classifier(tmp_path, family):
    assert_close_at_each_precision(nli_dist.load_model(save_classifier(tmp_path, family)))


def test_int8_gives_a_pair_the_same_states_alone_as_among_pairs_of_other_lengths(stock):
    encoder = Architecture.named(str(stock)).pretrained(str(stock), 48).eval()

    @torch.inference_mode()
    def states(rows):
        pairs = encoder.tokenizer.pairs(PAIRS[0][rows], PAIRS[1][rows])
        return encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0]

    exact = states(slice(12))
    lower_layers(encoder, "int8", lambda: states(slice(2)), 9)
    together = states(slice(12))
    assert 0 < (together - exact).norm() / exact.norm() < 0.03
    assert (together - torch.cat([states(slice(row, row + 1)) for row in range(12)])).abs().median() < 1e-5


def test_what_cannot_be_done_is_refused(stored, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no precision 'int4'.+Did you mean 'int8'"):
        nli_dist.load_model(tmp_path / "never opened", precision="int4")
    lowered = nli_dist.load_model(stored, precision="int8")
    assert nli_dist.load_model(lowered) is lowered
    with pytest.raises(InputError, match=r"opened in int8.+To use fp32"):
        nli_dist.load_model(lowered, precision="fp32")
    with pytest.raises(InputError, match=r"opened in int8.+Export"):
        nli_dist.export(lowered, tmp_path / "exported")
    monkeypatch.setattr(precisions, "cpu_has_int8", lambda: False)
    with pytest.raises(InputError, match="needs an x86 CPU"):
        nli_dist.load_model(stored, precision="int8")


def test_a_network_that_reads_a_rounded_weight_is_refused(stock):
    model = nli_dist.load_model(stock)
    widening = model.network.bert.encoder.layer[0].intermediate
    widening.register_forward_hook(lambda own, inputs, output: output + inputs[0] @ own.dense.weight.T)
    with pytest.raises(InputError, match="cannot run in int8"):
        nli_dist.load_model(model, precision="int8")


def test_a_slow_choice_is_warned_of(stored, caplog, monkeypatch):
    nli_dist.load_model(stored, precision="bf16")  # the tests keep oneDNN to AVX2
    assert "emulates bf16, which is slower than fp32" in caplog.text
    monkeypatch.setattr(precisions, "default_device", lambda: torch.device("cuda"))
    lowered = nli_dist.load_model(stored, precision="int8")
    lowered.move_to(torch.device("meta"))
    assert "int8 runs on the CPU" in caplog.text and lowered.method.encoder.device.type == "cpu"


@pytest.mark.slow
def test_each_command_takes_a_precision_and_says_so(cli, trained, tmp_path):
    run, data = trained(*SHORT), write_rows(tmp_path / "set.jsonl", generate(40, 1))
    exact, lowered = nli_dist.load_model(run), nli_dist.load_model(run, precision="int8")
    lines = [json.loads(line) for line in cli("predict", run, data, "--precision", "int8")[1].splitlines()]
    assert {line["precision"] for line in lines} == {"int8"} and "precision" not in next(nli_dist.predict(exact, data))
    np.testing.assert_array_equal(table(lines), table(lowered.predict(*PAIRS)))
    for command, file in (
        (["evaluate", run, data, "--stress-rows", "0"], "evaluation.json"),
        (["compare", run, run, "--on", data], "comparison.json"),
    ):
        code, printed, _ = cli(*command, "--precision", "int8", "--out", command[0])
        assert code == 0 and "scored in int8" in printed
        assert "scored in int8" in (tmp_path / command[0] / "report.html").read_text()
        assert '"precision": "int8"' in (tmp_path / command[0] / file).read_text()
    both = nli_dist.compare({"exact": exact, "fast": lowered}, {"set": data})
    assert [own["precision"] for own in both["models"].values()] == ["fp32", "int8"]
    assert cli("predict", run, data, "--precision", "fp16")[0] == 2


@pytest.mark.slow
def test_a_server_reads_its_precision_from_the_environment(trained, monkeypatch):
    saved = trained(*SHORT) / "model"
    exact = nli_dist.load_model(saved)
    monkeypatch.setenv("NLI_DIST_SERVE_PRECISION", "int8")
    served = runpy.run_path(str(Path(nli_dist.__file__).parent / "serving" / "served_model.py"))["ServedModel"]()
    served.load_context(SimpleNamespace(model_config=None, artifacts={"model": str(saved)}))
    answers = served.predict(None, pd.DataFrame({"premise": PAIRS[0], "hypothesis": PAIRS[1]}))
    answers = answers.drop(columns="id").to_dict("records")
    assert answers == nli_dist.load_model(exact, precision="int8").predict(*PAIRS) != exact.predict(*PAIRS)


@pytest.mark.slow
def test_int8_gives_the_same_on_a_cluster(trained, tmp_path):
    run, data = trained(*SHORT), write_rows(tmp_path / "set.jsonl", generate(40, 1))
    spread, alone = (list(nli_dist.predict(run, data, precision="int8", cluster=way)) for way in (True, False))
    np.testing.assert_allclose(table(spread), table(alone), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["distilbert", "modernbert", "deberta-v2", "gpt2", "llama"])
def test_every_packed_family(trained, encoders, family):
    assert_close_at_each_precision(nli_dist.load_model(trained(f"encoder={encoders(family)}", *SHORT)))
