"""A model loads whole, or is refused with the name of what is wrong."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.inference.initial_model import Origin
from nli_dist.models.experts import LinearExpert
from nli_dist.models.pretrained import Architecture
from tests.support.classifiers import change_weights, save_classifier
from tests.support.tiny import texts

PAIRS = texts(generate(5, 1))
STORED = Path(__file__).parents[1] / "stored" / "v1" / "model"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "stock")


@pytest.fixture
def ours(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run" / "model")


def change_json(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def without(part):
    return lambda folder: change_weights(folder, lambda found: {k: v for k, v in found.items() if part not in k})


def changed(part, change):
    return lambda folder: change_weights(
        folder, lambda found: {key: change(value) if part in key else value for key, value in found.items()}
    )


def cut_short(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-40])


def remove(pattern):
    return lambda folder: [file.unlink() for file in folder.glob(pattern)]


def add_word(folder):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained(folder)


def store(folder, weights, form):
    (folder / "model.safetensors").unlink()
    stem, suffix, save = (
        ("pytorch_model", "bin", torch.save) if "bin" in form else ("model", "safetensors", safetensors.torch.save_file)
    )
    shards = [f"{stem}-{n}.{suffix}" for n in (1, 2)] if "sharded" in form else [f"{stem}.{suffix}"]
    places = {key: shards[number % len(shards)] for number, key in enumerate(weights)}
    for shard in shards:
        save({key: value for key, value in weights.items() if places[key] == shard}, folder / shard)
    if "sharded" in form:
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


@pytest.mark.parametrize(
    ("start", "form"),
    [
        ("module.bert.", "safetensors"),
        ("_orig_mod.bert.", "bin"),
        ("module._orig_mod.module.bert.", "sharded safetensors"),
        ("module.bert._orig_mod.", "sharded bin"),
    ],
)
def test_weights_saved_through_a_wrapper_load(sound, folder, start, form, caplog):
    weights = safetensors.torch.load_file(sound / "model.safetensors")
    prefix = start.split("bert.")[0]
    store(folder, {(prefix + key).replace(f"{prefix}bert.", start): value for key, value in weights.items()}, form)
    assert nli_dist.load_model(folder).predict(*PAIRS) == nli_dist.load_model(sound).predict(*PAIRS)
    for key, value in Architecture.named(str(folder)).pretrained(str(folder), 16).model.state_dict().items():
        assert torch.equal(value, weights[f"bert.{key}"])
    assert not caplog.records


FAULTS = {
    "missing": (without("layer.0.output.dense.weight"), r"lack \S*encoder.layer.0.output.dense.weight"),
    "misshapen": (
        changed("word_embeddings", lambda value: value[:, :3].clone()),
        r"word_embeddings.weight has the shape",
    ),
    "nan": (changed("layer.0.output.dense.bias", lambda value: value * torch.nan), r"NaN .*layer.0.output.dense.bias"),
    "infinite": (changed("embeddings.LayerNorm.weight", lambda value: value * torch.inf), "NaN or infinite"),
    "cut short": (cut_short("model.safetensors"), "deserializing"),
    "no tokenizer": (remove("tokenizer*"), "no tokenizer files|lacks tokenizer.json"),
    "damaged tokenizer": (cut_short("tokenizer.json"), "tokenizer files, or they cannot be read"),
    "larger tokenizer": (add_word, r"tokenizer has \d+ ids, but the model has embeddings for only"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_in_a_classifier_an_encoder_and_our_own_model(folder, ours, fault):
    damage, message = FAULTS[fault]
    for model in (folder, ours):
        damage(model)
        with pytest.raises(InputError, match=message):
            nli_dist.load_model(model)
    with pytest.raises(InputError, match=message):
        Origin(str(folder)).check_weights()
    with pytest.raises(InputError, match=message):
        Architecture.named(str(folder)).pretrained(str(folder), 16)


def test_a_config_with_fewer_layers_than_the_weights_is_refused(folder, ours):
    change_json(folder / "config.json", num_hidden_layers=1)
    config = json.loads((ours / "nli_dist.json").read_text())["encoder_config"]
    change_json(ours / "nli_dist.json", encoder_config=config | {"num_hidden_layers": 0})
    for load in (nli_dist.load_model, lambda name: Origin(name).check_weights()):
        with pytest.raises(InputError, match=r"no place for the weights bert\.encoder\.layer\.1"):
            load(str(folder))
    with pytest.raises(InputError, match=r"no place for the weights encoder\.model\.encoder\.layer\.0"):
        nli_dist.load_model(ours)


@pytest.mark.parametrize("part", ["classifier", "pooler"])
def test_a_classifier_needs_its_head_and_an_encoder_does_not(cli, folder, part):
    without(part)(folder)
    code, _, err = cli("predict", folder, STORED.parent / "train.jsonl")
    assert code == 2 and part in err and "lack" in err
    Origin(str(folder)).check_weights()


def test_weights_that_go_unused_give_a_notice_unless_they_are_a_pretraining_head(folder, caplog):
    change_weights(folder, lambda found: found | {"cls.predictions.bias": torch.ones(3)})
    nli_dist.load_model(folder)
    change_weights(folder, lambda found: found | {"lstm.weight": torch.ones(3)})
    Origin(str(folder)).check_weights()
    assert not caplog.records
    nli_dist.load_model(folder)
    assert "does not use: lstm.weight." in caplog.text


def test_a_cased_vocabulary_that_is_read_in_lower_case_gives_a_notice(folder, caplog):
    remove("tokenizer*")(folder)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nA\nman\nMan\n")
    nli_dist.load_model(folder)
    assert "do_lower_case" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id2label": {"0": "relevance"}, "label2id": {"relevance": 0}}, "one score for a pair"),
        ({"problem_type": "regression"}, "trained for regression"),
        ({"problem_type": "multi_label_classification"}, "does not choose one label"),
    ],
)
def test_a_model_that_does_not_choose_among_labels_is_refused(folder, settings, message):
    change_json(folder / "config.json", **settings)
    with pytest.raises(InputError, match=message):
        nli_dist.load_model(folder, labels=["entailment"])


def expert_of(weight, bias):
    content = LinearExpert("hypothesis", weight.astype(np.float32), bias.astype(np.float32)).to_bytes()
    return lambda folder: (folder / "expert" / "expert.safetensors").write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (remove("tokenizer_config.json"), "lacks tokenizer_config.json"),
        (remove("expert/*"), "lacks expert/expert.safetensors"),
        (cut_short("expert/expert.safetensors"), "its expert cannot be read"),
        (lambda folder: shutil.copy(folder / "model.safetensors", folder / "expert/expert.safetensors"), "its expert"),
        (expert_of(np.zeros((2**18, 2)), np.zeros(2)), "its expert has other labels"),
        (expert_of(np.zeros((2**18, 3)), np.full(3, np.nan)), "NaN or infinite values in its expert"),
        (lambda folder: change_json(folder / "nli_dist.json", expert="other"), "its expert"),
        (lambda folder: (folder / "nli_dist.json").write_text("[]"), "missing or damaged"),
    ],
)
def test_our_own_model_needs_every_part(ours, damage, message):
    damage(ours)
    with pytest.raises(InputError, match=message):
        nli_dist.load_model(ours)


def test_our_own_weights_load_through_a_wrapper(ours):
    change_weights(ours, lambda found: {f"module._orig_mod.{key}": value for key, value in found.items()})
    assert nli_dist.load_model(ours).predict(*PAIRS) == nli_dist.load_model(STORED).predict(*PAIRS)


@pytest.mark.parametrize("damage", [shutil.rmtree, remove("nli_dist.json"), remove("model.safetensors")])
def test_a_finished_run_without_its_model_says_how_to_rebuild_it(ours, damage):
    for name in ("config.yaml", "metrics.json"):
        (ours.parent / name).write_text("{}")
    damage(ours)
    for name in (ours.parent, ours):
        with pytest.raises(InputError, match=r"has finished, but its model is missing.*same train command rebuilds"):
            nli_dist.load_model(name)
