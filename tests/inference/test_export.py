import numpy as np
import pytest
import torch

import nli_dist
from nli_dist.data.generated import generate
from tests.support.tiny import texts


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("bert", "method.name=multihead"),
        ("roberta", "method.name=baseline"),
        ("electra", "method.name=multihead"),
        ("distilbert", "method.name=baseline"),
        ("bert", "method.name=ldcrn method.fusion=none debias.rule=none"),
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
