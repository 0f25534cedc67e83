"""`train.keep_layers`, against the hidden states that Transformers gives for the whole encoder."""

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


@pytest.mark.parametrize("family", ["bert", "albert", "distilbert", "deberta-v2", "modernbert", "gpt2", "qwen3"])
def test_the_kept_layer_gives_the_states_that_it_gives_in_the_whole_encoder(encoders, family):
    origin, ids = Origin(encoders(family), layers=1), torch.tensor([[0, 7, 8, 9, 2]])
    short = origin.encoder(origin.architecture(), 32).model.eval()
    first = (
        transformers.AutoModel.from_pretrained(encoders(family)).eval()(ids, output_hidden_states=True).hidden_states[1]
    )
    last_norm = next((getattr(short, name) for name in ("final_norm", "ln_f", "norm") if hasattr(short, name)), None)
    torch.testing.assert_close(short(ids).last_hidden_state, last_norm(first) if last_norm else first)


def test_more_layers_than_the_encoder_has_are_refused(recipe, tmp_path):
    with pytest.raises(nli_dist.InputError, match="keep_layers is 3, but the encoder has 2"):
        nli_dist.train(recipe, {"train.keep_layers": 3, "output_dir": str(tmp_path)})


def test_another_encoder_keeps_all_of_its_layers():
    assert [resolve_config(RECIPE, changes).train.keep_layers for changes in ([], ["encoder=mine"])] == [11, None]


@pytest.mark.slow
def test_a_run_saves_the_first_layers_and_the_head_of_its_initial_model(trained):
    short = trained(f"train.init_from={trained()}", "train.keep_layers=1", "train.max_steps=0")
    whole, kept = (safetensors.torch.load_file(run / "model/model.safetensors") for run in (trained(), short))
    assert_same_weights(kept, {name: value for name, value in whole.items() if ".layer.1." not in name}, atol=0)
    model = nli_dist.load_model(short)
    assert len(kept) < len(whole) and model.temperature == 1 and model.operating_point is None
    assert "before_training" not in (short / "metrics.json").read_text()
