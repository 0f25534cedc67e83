"""Averaging the weights of several steps, and with those of the initial model."""

import pytest
import safetensors.torch

import nli_dist
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.loop import read_rows_here
from tests.support.jobs import Crash, assert_same_weights, crashing, local_job, run_here

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


def saved(folder):
    return safetensors.torch.load_file(folder / "model/model.safetensors")


def test_the_model_is_the_mean_of_the_last_evaluations_also_after_a_crash(recipe, tmp_path):
    every = local_job(
        recipe, [f"output_dir={tmp_path / 'every'}", "train.checkpoint_every=1", "train.keep_checkpoints=20"]
    )
    run_here(every)
    steps = [Checkpoints(every.folder.checkpoints).load(step).weights for step in (10, 15, 18)]
    job = local_job(recipe, [f"output_dir={tmp_path / 'mean'}", "train.average_last=3", "train.checkpoint_every=7"])
    with pytest.raises(Crash):
        run_here(job, crashing(read_rows_here, 17))
    assert run_here(job)["averaged_steps"] == [10, 15, 18]
    expected = {name: sum(each[name] for each in steps) / 3 for name in steps[0]}
    assert_same_weights(saved(tmp_path / "mean"), expected, atol=1e-6)


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"]])
def test_keep_initial_moves_the_trained_weights_back_towards_the_initial_model(trained, lora):
    start = [f"train.init_from={trained()}", "train.max_steps=6", *lora]
    initial, tuned = saved(trained()), saved(trained(*start))
    expected = {name: 0.25 * initial[name] + 0.75 * tuned[name] for name in tuned}
    assert_same_weights(saved(trained(*start, "train.keep_initial=0.25")), expected, atol=1e-6)
    assert any(not initial[name].allclose(tuned[name], atol=1e-4) for name in tuned)


def test_a_run_reports_its_initial_models_score(trained, recipe, cli):
    folder = trained(f"train.init_from={trained()}", "train.max_steps=6")
    before = nli_dist.evaluate(trained(), {"dev": recipe["data"]["validation"]})["sets"]["dev"]["accuracy"]
    code, out, _ = cli("train", folder / "config.yaml")
    assert code == 0 and f"Before training, the initial model's validation accuracy was {before:.1%}" in " ".join(
        out.split()
    )
