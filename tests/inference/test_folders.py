"""A model's folder has one meaning, or is refused. An adapter is loaded with its base model."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.inference.initial_model import Origin
from nli_dist.labels import NLI
from nli_dist.models.pretrained import Architecture
from tests.support.classifiers import save_classifier
from tests.support.jobs import local_job
from tests.support.tiny import texts

PAIRS = texts(generate(5, 1))
STORED = Path(__file__).parents[1] / "stored" / "v3" / "model"
Classifier = transformers.AutoModelForSequenceClassification


def change_json(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def table(model):
    return np.array([list(answer["probabilities"].values()) for answer in model.predict(*PAIRS)])


def save_adapter(root, family="bert", *, bare_base=False, **settings):
    """Saves `root/base` and `root/adapter`. Gives the adapted network, and the probabilities that peft gives with it."""
    base = save_classifier(root / "base", family)
    if bare_base:
        Classifier.from_pretrained(base).base_model.save_pretrained(base)
    network = peft.get_peft_model(
        Classifier.from_pretrained(base), peft.LoraConfig(task_type="SEQ_CLS", r=2, **settings)
    )
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.2 * parameter.requires_grad * torch.randn_like(parameter)
        network.save_pretrained(root / "adapter")
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        logits = [network.eval()(**tokenizer(*pair, return_tensors="pt")).logits for pair in zip(*PAIRS, strict=True)]
    return network, torch.cat(logits).softmax(1).numpy()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"bare_base": True}),
        ("bert", {"target_modules": r"bert\.encoder.*query", "bias": "all", "use_rslora": True}),
        (
            "bert",
            {
                "target_modules": ["word_embeddings", "key"],
                "alpha_pattern": {"bert.encoder.layer.0.attention.self.key": 3},
            },
        ),
        ("roberta", {"target_modules": ["dense"], "use_dora": True, "bare_base": True}),
        ("llama", {"target_modules": "all-linear"}),
        ("gpt2", {"fan_in_fan_out": True}),
    ],
)
def test_an_adapter_alone_is_its_base_model_adapted_as_peft_adapts_it(tmp_path, family, settings):
    network, wanted = save_adapter(tmp_path, family, **settings)
    name = str(tmp_path / "adapter")
    np.testing.assert_allclose(table(nli_dist.load_model(name)), wanted, atol=1e-5)
    encoder, merged = (
        Architecture.named(name, with_head=True).pretrained(name, 16).model,
        network.merge_and_unload().base_model,
    )
    for key, value in encoder.named_parameters():
        assert value.requires_grad
        torch.testing.assert_close(value, merged.state_dict()[key])


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    root = tmp_path_factory.mktemp("adapted")
    return root, save_adapter(root, bare_base=True)[1]


@pytest.fixture
def root(adapted, tmp_path):
    """A copy in which the adapter names its base model by a relative path."""
    root = shutil.copytree(adapted[0], tmp_path / "project")
    change_json(root / "adapter/adapter_config.json", base_model_name_or_path="base")
    return root


def test_an_adapter_starts_a_run_and_teaches_one(adapted, root, trained, recipe):
    name, wanted = root / "adapter", adapted[1]
    run = trained(f"train.init_from={name}", "train.max_steps=0", "data.max_length=48", "debias.calibrate=false")
    np.testing.assert_allclose(table(nli_dist.load_model(run)), wanted, atol=1e-5)
    job = local_job(recipe, [f"output_dir={root}/student", f"method={{name: distill, teacher: {name}}}"])
    assert job.labels == NLI


def test_the_size_of_an_adapters_head_sets_the_number_of_labels(adapted, root):
    change_json(root / "base/config.json", id2label={"0": "LABEL_0", "1": "LABEL_1"}, label2id=None)
    with pytest.raises(InputError, match="Give the names of all 3"):
        nli_dist.load_model(root / "adapter")
    np.testing.assert_allclose(table(nli_dist.load_model(root / "adapter", labels=NLI)), adapted[1], atol=1e-5)


def test_an_adapter_in_a_bin_file_loads_unless_it_holds_more_than_weights(adapted, root):
    file = root / "adapter/adapter_model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    file.unlink()
    torch.save(weights, file.with_suffix(".bin"))
    np.testing.assert_allclose(table(nli_dist.load_model(root / "adapter")), adapted[1], atol=1e-5)
    torch.save(weights | {"other": Path("x")}, file.with_suffix(".bin"))
    with pytest.raises(InputError, match="Weights only load failed"):
        nli_dist.load_model(root / "adapter")


def edit_weights(file, change):
    def edit(root):
        safetensors.torch.save_file(change(safetensors.torch.load((root / file).read_bytes())), root / file)

    return edit


def without(file, part):
    return edit_weights(file, lambda found: {key: value for key, value in found.items() if part not in key})


def setting(**values):
    return lambda root: change_json(root / "adapter/adapter_config.json", **values)


ADAPTER = "adapter/adapter_model.safetensors"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without("base/model.safetensors", "pooler"), r"lack bert\.pooler\.dense"),
        (
            without("base/model.safetensors", "layer.1.attention.self.query"),
            r"lack \S*layer\.1\.attention\.self\.query",
        ),
        (without(ADAPTER, "layer.1.attention.self.query"), r"lack \S*layer\.1\.attention\.self\.query\.lora_A"),
        (without(ADAPTER, "classifier"), r"lack classifier"),
        (edit_weights(ADAPTER, lambda found: {key: value * torch.nan for key, value in found.items()}), "NaN"),
        (setting(target_modules=["query"]), r"no place for the weights \S*value\.lora_A"),
        (setting(r=3), "has the shape"),
        (setting(peft_type="PREFIX_TUNING"), "only LoRA is read"),
        (setting(init_lora_weights="pissa"), "init_lora_weights=pissa"),
        (setting(base_model_name_or_path=None), "names no base model"),
        (lambda root: setting(base_model_name_or_path=f"{root}/gone")(root), "its base model .*gone' is neither"),
        (lambda root: shutil.copytree(root / "base", root.parent / "base"), "base model 'base' could be"),
        (lambda root: (root / ADAPTER).unlink(), "no adapter_model.safetensors"),
        (
            lambda root: shutil.copy(root / "base/model.safetensors", root / "adapter"),
            "both full weights.*lack classifier",
        ),
    ],
)
def test_an_adapter_loads_whole_or_is_refused(root, damage, message):
    damage(root)
    with pytest.raises(InputError, match=message):
        nli_dist.load_model(root / "adapter")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "stock")


def assert_refused_as_model_and_encoder(folder, message):
    for load in (nli_dist.load_model, lambda name: Origin(name).check_weights()):
        with pytest.raises(InputError, match=message):
            load(str(folder))


def test_an_adapter_beside_whole_weights_is_refused(adapted, folder):
    shutil.copytree(adapted[0] / "adapter", folder, dirs_exist_ok=True)
    assert_refused_as_model_and_encoder(folder, r"both full weights \(model.safetensors\) and an adapter.*own\.$")
    (folder / "adapter_config.json").unlink()
    assert_refused_as_model_and_encoder(folder, "an adapter's weights .* but no adapter_config.json")


@pytest.mark.parametrize("second", ["pytorch_model.bin", "model.safetensors.index.json"])
def test_two_copies_of_the_weights_must_be_equal(sound, folder, second):
    def store(weights):
        if second.endswith(".bin"):
            torch.save(weights, folder / second)
        else:
            safetensors.torch.save_file(weights, folder / "shard.safetensors")
            (folder / second).write_text(json.dumps({"weight_map": dict.fromkeys(weights, "shard.safetensors")}))

    weights = safetensors.torch.load_file(sound / "model.safetensors")
    store({key: value.half() for key, value in weights.items()})
    assert (table(nli_dist.load_model(folder)) == table(nli_dist.load_model(sound))).all()
    store(weights | {"classifier.bias": weights["classifier.bias"] + 1})
    assert_refused_as_model_and_encoder(folder, f"model.safetensors and {second} hold different weights")


def test_a_second_file_that_holds_no_weights_is_ignored(sound, folder):
    (folder / "pytorch_model.bin").write_text("version 1\noid sha256:0\nsize 1\n")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "gone.safetensors"}}))
    assert (table(nli_dist.load_model(folder)) == table(nli_dist.load_model(sound))).all()


@pytest.mark.parametrize("place", [".", "model"])
def test_our_own_model_and_a_stock_one_cannot_share_a_folder(folder, place):
    shutil.copytree(STORED, folder / place, dirs_exist_ok=True)
    assert_refused_as_model_and_encoder(folder, "nli_dist.json.*Keep each model in a folder of its own")


@pytest.mark.parametrize("stray", ["config.json", "adapter_config.json", "added_tokens.json"])
def test_our_own_model_refuses_a_file_that_would_change_it(trained, tmp_path, stray):
    shutil.copytree(trained() / "model", tmp_path / "model")
    (tmp_path / "model/NOTES.txt").write_text("Harmless.")
    nli_dist.load_model(tmp_path)
    (tmp_path / "model" / stray).write_text("{}")
    with pytest.raises(InputError, match=f"and also {stray}"):
        nli_dist.load_model(tmp_path)


@pytest.mark.parametrize(
    "label2id",
    [
        {"contradiction": 0, "neutral": 1, "entailment": 2},
        {"yes": 0, "maybe": 1, "no": 2},
        {"entailment": 1, "neutral": 2, "contradiction": 3},
    ],
)
def test_label_maps_that_disagree_are_refused_unless_the_names_are_given(folder, label2id):
    change_json(folder / "config.json", label2id=label2id)
    for labels in (None, {"neutral": "other"}):
        with pytest.raises(InputError, match="contradicts itself: label2id gives"):
            nli_dist.load_model(folder, labels=labels)
    assert nli_dist.load_model(folder, labels=NLI[::-1]).labels == NLI[::-1]


@pytest.mark.parametrize(
    "label2id",
    [None, {"LABEL_0": 0, "LABEL_1": 1, "LABEL_2": 2}, {"ENTAILS": 0, "Neutral": 1, "contradiction": 2, "-": 3}],
)
def test_label_maps_that_only_differ_in_form_load(folder, label2id):
    change_json(folder / "config.json", label2id=label2id)
    assert nli_dist.load_model(folder).labels == NLI


@pytest.mark.parametrize(
    "change",
    [
        {"split_special_tokens": True},
        {"truncation_side": "left"},
        {"model_max_length": 20},
        {"model_input_names": ["input_ids", "attention_mask"]},
        {"mask_token": "[PAD]"},
    ],
)
def test_the_tokenizers_fingerprint_follows_its_settings(sound, folder, change):
    def fingerprint(place):
        return Architecture.named(str(place)).tokenizer.fingerprint

    assert fingerprint(folder) == fingerprint(sound)
    change_json(folder / "tokenizer_config.json", **change)
    assert fingerprint(folder) != fingerprint(sound)
