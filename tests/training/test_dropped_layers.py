"""`train.drop_layers`, against the whole Transformers encoder with the dropped layers bypassed."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import nli_dist
from nli_dist.inference.initial_model import Origin
from nli_dist.run.settings import resolve_config
from tests.support.jobs import assert_same_weights

RECIPE = Path(__file__).parents[2] / "jobs/checker.yaml"


def bypass(layer, inputs, output):
    return (inputs[0], *output[1:]) if isinstance(output, tuple) else inputs[0]


@pytest.mark.parametrize(
    ("family", "layer"),
    [
        ("bert", "encoder.layer.0"),
        ("bert", "encoder.layer.1"),
        ("deberta-v2", "encoder.layer.0"),
        ("modernbert", "layers.1"),
        ("distilbert", "transformer.layer.0"),
        ("qwen3", "layers.0"),
    ],
)
def test_the_encoder_gives_the_states_of_the_whole_one_with_that_layer_bypassed(encoders, family, layer):
    origin, ids = Origin(encoders(family), dropped_layers=(int(layer[-1]),)), torch.tensor([[0, 7, 8, 9, 2]])
    short = origin.encoder(origin.architecture(), 32).model.eval()
    whole = transformers.AutoModel.from_pretrained(encoders(family)).eval()
    whole.get_submodule(layer).register_forward_hook(bypass)
    torch.testing.assert_close(short(ids).last_hidden_state, whole(ids).last_hidden_state)


@pytest.mark.parametrize(
    ("family", "dropped", "message"),
    [
        ("bert", [2], "has 2, but the encoder's layers are 0 to 1"),
        ("bert", [1, 0], "must leave one"),
        ("albert", [0], "cannot drop the layers of this albert encoder"),
        ("gpt2", [0], "cannot drop the layers of this gpt2 encoder"),  # its attention is scaled by the layer's number
        ("modernbert", [0], "cannot drop layer 0 of ModernBERT"),
    ],
)
def test_layers_that_cannot_be_dropped_are_refused(recipe, encoders, tmp_path, family, dropped, message):
    with pytest.raises(nli_dist.InputError, match=message):
        nli_dist.train(recipe, {"encoder": encoders(family), "train.drop_layers": dropped, "output_dir": str(tmp_path)})


def test_another_encoder_keeps_all_of_its_layers():
    assert resolve_config(RECIPE, []).train.drop_layers
    assert not resolve_config(RECIPE, ["encoder=mine"]).train.drop_layers


@pytest.mark.slow
def test_a_run_saves_the_other_layers_and_the_head_of_its_initial_model(trained):
    short = trained(f"train.init_from={trained()}", "train.drop_layers=[0]", "train.max_steps=0")
    whole, kept = (safetensors.torch.load_file(run / "model/model.safetensors") for run in (trained(), short))
    expected = {name.replace(".layer.1.", ".layer.0."): each for name, each in whole.items() if ".layer.0." not in name}
    assert_same_weights(kept, expected, atol=0)
    model = nli_dist.load_model(short)
    assert len(kept) < len(whole) and model.temperature == 1 and model.operating_point is None
    assert "before_training" not in (short / "metrics.json").read_text()
