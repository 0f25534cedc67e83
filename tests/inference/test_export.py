import errno
import json

import numpy as np
import pytest
import torch
from scipy.special import softmax

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.inference.export import export_model
from nli_dist.inference.onnx_file import write_onnx
from nli_dist.io.storage import Location
from nli_dist.labels import NLI
from tests.support.classifiers import save_classifier
from tests.support.tiny import texts


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("bert", "method.name=multihead"),
        ("roberta", "method.name=baseline"),
        ("electra", "method.name=multihead"),
        ("distilbert", "method.name=baseline"),
        ("bert", "method.name=ldcrn method.fusion=none debias.rule=none"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("deberta-v2", "method.name=baseline"),
                ("modernbert", "method.name=baseline"),
                ("modernbert", "method.name=ldcrn method.fusion=none debias.rule=none"),
                ("gpt2", "method.name=baseline"),
                ("llama", "method.name=ldcrn method.fusion=none debias.rule=none"),
                ("mistral", "method.name=learned_mixin"),
                ("qwen2", "method.name=multihead"),
                ("qwen3", "method.name=baseline"),
            )
        ),
    ],
)
def test_stock_transformers_gives_the_same_logits(cli, trained, encoders, architecture, settings):
    import transformers

    folder = trained(
        f"encoder={encoders(architecture)}",
        "data.max_length=18",
        "data.long=cut",
        "train.max_steps=4",
        *settings.split(),
    )
    assert cli("export", folder, "stock")[0] == 0
    stock = transformers.AutoModelForSequenceClassification.from_pretrained("stock")
    pairs, model = texts(generate(20, 7)), nli_dist.load_model(folder)
    inputs = transformers.AutoTokenizer.from_pretrained("stock")(
        *pairs, padding=True, truncation=True, return_tensors="pt"
    )
    assert model.logits(*pairs).truncated > 0 and tuple(stock.config.id2label.values()) == model.labels
    with torch.no_grad():
        np.testing.assert_allclose(stock(**inputs).logits * model.temperature, model.logits(*pairs).plain, atol=1e-5)


def test_what_cannot_be_exported_says_why(cli, trained, tmp_path):
    subtracting = trained("debias={rule: expert, strength: 0.33}")
    for folder, reason in (
        (trained("method.name=ldcrn"), "does not predict from one pass"),
        (subtracting, "--rule none exports it"),
    ):
        code, _, err = cli("export", folder, "stock")
        assert code == 2 and reason in err and "method.name=distill" in err and not (tmp_path / "stock").exists()
    assert cli("export", subtracting, "stock", "--rule", "none")[0] == 0
    assert "is not empty" in cli("export", trained(), "stock")[2]


@pytest.mark.parametrize("full", ["model.safetensors", "tokenizer.json", "target", "empty target"])
def test_a_full_disk_gives_one_line_and_leaves_nothing_in_the_way(cli, trained, tmp_path, monkeypatch, full):
    run, target, real = trained(), tmp_path / "stock", Location.writer

    def writer(file, **options):
        if file.name == "tokenizer.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(file, **options)

    def export_to_a_blocked_file(model, debias, folder, onnx):
        (folder / full).mkdir()  # the library's own error for a file that it cannot write
        export_model(model, debias, folder, onnx)

    if full == "empty target":
        target.mkdir()
    with monkeypatch.context() as patch:
        if "target" in full:
            patch.setattr(Location, "writer", writer)
        else:
            patch.setattr("nli_dist.commands.export.command.export_model", export_to_a_blocked_file)
        code, _, err = cli("export", run, target)
    assert code == 1 and err.startswith("Error: Cannot write the exported model") and err.count("\n") == 1
    assert target.exists() == (full == "empty target") and not list(target.glob("*"))
    assert cli("export", run, target)[0] == 0


def onnx_probabilities(folder, pairs):
    import onnxruntime
    import transformers

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *pairs, padding=True, truncation=True, return_tensors="np"
    )
    assert {each.name for each in session.get_inputs()} == set(inputs)
    return softmax(session.run(["logits"], dict(inputs))[0], axis=1)


def predicted(model, pairs):
    answers = nli_dist.load_model(model, long="cut").predict(*pairs)
    return np.array([list(answer["probabilities"].values()) for answer in answers])


@pytest.mark.parametrize(
    "architecture",
    [
        "bert",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("roberta", "distilbert", "deberta-v2", "modernbert", "llama", "gpt2")
        ),
    ],
)
def test_onnx_gives_the_calibrated_probabilities(cli, trained, encoders, tmp_path, architecture):
    folder = trained(
        f"encoder={encoders(architecture)}",
        "data.max_length=18",
        "data.long=cut",
        "train.max_steps=4",
        "method.name=baseline",
    )
    code, _, err = cli("export", folder, "onnx", "--format", "onnx")
    assert code == 0 and "no probability differs" in err, err
    pairs = texts([*generate(20, 7), {"premise": "A man.", "hypothesis": "A boy."}])
    assert nli_dist.load_model(folder).temperature != 1 and not list(tmp_path.glob("onnx/*.safetensors"))
    np.testing.assert_allclose(onnx_probabilities(tmp_path / "onnx", pairs), predicted(folder, pairs), atol=1e-4)
    assert list(json.loads((tmp_path / "onnx/config.json").read_text())["id2label"].values()) == list(NLI)


def test_a_hugging_face_classifier_exports_to_onnx_in_int8(tmp_path):
    import onnx

    stock, pairs = save_classifier(tmp_path / "stock"), texts(generate(40, 7))
    nli_dist.export(stock, tmp_path / "onnx", format="onnx", precision="int8")
    assert "MatMulInteger" in {node.op_type for node in onnx.load(tmp_path / "onnx/model.onnx").graph.node}
    np.testing.assert_allclose(onnx_probabilities(tmp_path / "onnx", pairs), predicted(stock, pairs), atol=0.05)
    alone = [onnx_probabilities(tmp_path / "onnx", ([p], [h]))[0] for p, h in zip(*pairs, strict=True)]
    np.testing.assert_allclose(onnx_probabilities(tmp_path / "onnx", pairs), alone, atol=1e-3)


def test_a_file_that_disagrees_with_the_model_is_not_written(cli, trained, tmp_path, monkeypatch):
    def write_a_wrong_file(model, *rest):
        model.classifier.bias.data[0] += 0.01
        write_onnx(model, *rest)

    monkeypatch.setattr("nli_dist.inference.export.write_onnx", write_a_wrong_file)
    code, _, err = cli("export", trained(), "onnx", "--format", "onnx")
    assert code == 1 and "probabilities differ" in err and not (tmp_path / "onnx").exists()
    assert "--format onnx" in cli("export", trained(), "stock", "--precision", "int8")[2]
    assert "Did you mean 'onnx'" in cli("export", trained(), "stock", "--format", "onx")[2]
