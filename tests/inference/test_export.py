import errno

import numpy as np
import pytest
import torch

import nli_dist
from nli_dist.data.generated import generate
from nli_dist.inference.export import export_model
from nli_dist.storage import Location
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

    folder = trained(f"encoder={encoders(architecture)}", "data.max_length=18", "train.max_steps=4", *settings.split())
    assert cli("export", folder, "stock")[0] == 0
    stock = transformers.AutoModelForSequenceClassification.from_pretrained("stock")
    pairs, model = texts(generate(20, 7)), nli_dist.load_model(folder)
    inputs = transformers.AutoTokenizer.from_pretrained("stock")(
        *pairs, padding=True, truncation=True, return_tensors="pt"
    )
    assert model.logits(*pairs).truncated > 0 and tuple(stock.config.id2label.values()) == model.labels
    with torch.no_grad():
        np.testing.assert_allclose(stock(**inputs).logits, model.logits(*pairs).plain, atol=1e-5)


def test_what_cannot_be_exported_says_why(cli, trained, tmp_path):
    subtracting = trained("debias={rule: expert, strength: 0.33}")
    for folder, reason in (
        (trained("method.name=ldcrn"), "does not predict from one pass"),
        (subtracting, "--rule none exports it"),
    ):
        code, _, err = cli("export", folder, "stock")
        assert code == 2 and reason in err and not (tmp_path / "stock").exists()
    assert cli("export", subtracting, "stock", "--rule", "none")[0] == 0
    assert "is not empty" in cli("export", trained(), "stock")[2]


@pytest.mark.parametrize("full", ["model.safetensors", "tokenizer.json", "target", "empty target"])
def test_a_full_disk_gives_one_line_and_leaves_nothing_in_the_way(cli, trained, tmp_path, monkeypatch, full):
    run, target, real = trained(), tmp_path / "stock", Location.write

    def write(file, content, **options):
        if file.name == "tokenizer.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file, content, **options)

    def export_to_a_blocked_file(model, debias, folder):
        (folder / full).mkdir()  # the library's own error for a file that it cannot write
        export_model(model, debias, folder)

    if full == "empty target":
        target.mkdir()
    with monkeypatch.context() as patch:
        if "target" in full:
            patch.setattr(Location, "write", write)
        else:
            patch.setattr("nli_dist.commands.export.export_model", export_to_a_blocked_file)
        code, _, err = cli("export", run, target)
    assert code == 1 and err.startswith("Error: Cannot write the exported model") and err.count("\n") == 1
    assert target.exists() == (full == "empty target") and not list(target.glob("*"))
    assert cli("export", run, target)[0] == 0
