"""One worker in the calling process, and the one lifecycle that every kind of run goes through."""

import json
import signal
import subprocess
import sys
from itertools import groupby

import pytest
import torch

import nli_dist
from nli_dist.io.storage import Location
from nli_dist.run.backends import runs_locally
from nli_dist.run.events import Evaluated, RunFailed, RunFinished, RunStarted, StepsTaken
from nli_dist.run.execute import execute
from nli_dist.run.folder import RunFolder
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.commands import Command, run, write_recipe


@pytest.mark.parametrize(
    ("scale", "gpus", "address", "local"),
    [
        ({}, 0, None, True),
        ({}, 1, None, True),
        ({}, 2, None, False),
        ({"workers": 1}, 2, None, True),
        ({"use_gpu": False}, 2, None, True),
        ({"workers": 2}, 0, None, False),
        ({}, 0, "auto", False),
        ({"backend": "ray"}, 0, None, False),
        ({"backend": "local"}, 0, "auto", True),
    ],
)
def test_auto_is_local_for_one_worker_when_no_cluster_is_given(monkeypatch, scale, gpus, address, local):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    if address:
        monkeypatch.setenv("RAY_ADDRESS", address)
    assert runs_locally(resolve_config({"data": {"train": "a.csv"}, "scale": scale}, [])) == local


def test_callbacks_get_a_runs_events_in_order_and_a_teachers_progress(recipe, tmp_path):
    settings = {"output_dir": tmp_path, "method": {"name": "distill", "teacher": {"seed": 7}}, "train.max_steps": 6}
    plan, events = plan_run(resolve_config(recipe, settings)), []
    execute(plan, callbacks=[events.append])
    assert (events[0], events[-1]) == (RunStarted(), RunFinished())
    assert [event.step for event in events if isinstance(event, Evaluated)] == [5, 6], "the teacher's are not the run's"
    activities = [name for name, _ in groupby(event.activity for event in events if isinstance(event, StepsTaken))]
    assert activities[0] == "the teacher: training baseline" and activities[-1] == "scoring distill"

    events.clear()
    execute(plan, backend=None, callbacks=[events.append])
    assert "has already finished" in events[0].text and events[1:] == [RunFinished()]


def test_a_callback_stops_a_run_by_raising_and_the_run_then_resumes(recipe, trained, tmp_path):
    plan, events = plan_run(resolve_config(recipe, {"output_dir": tmp_path, "scale.cpus_per_worker": 1})), []

    def interrupt(event):
        if isinstance(event, Evaluated):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(plan, callbacks=[events.append, interrupt])
    assert isinstance(events[-1], RunFailed) and not plan.folder.metrics.exists()
    execute(plan)
    assert (tmp_path / "model/model.safetensors").read_bytes() == (trained() / "model/model.safetensors").read_bytes()


def test_a_gpu_that_is_not_there_is_named(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(nli_dist.InputError, match="use_gpu=true needs GPUs"):
        nli_dist.train(recipe, ["scale.use_gpu=true"])


NOTEBOOK = """
import json, os, sys
import torch, nli_dist

torch.manual_seed(1)
torch.set_num_threads(3)
def state():
    return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.distributed.is_initialized(), "LOCAL_RANK" in os.environ

before = state()
with torch.no_grad():
    results = [nli_dist.train(sys.argv[1], [f"output_dir={name}", "train.max_steps=4"]) for name in "ab"]
assert state() == before and "ray" not in sys.modules
print(json.dumps([result.mlflow_run_id for result in results]))
"""


@pytest.mark.slow
def test_a_notebook_trains_twice_without_ray_and_is_left_as_it_was(recipe, tmp_path):
    command = [sys.executable, "-c", NOTEBOOK, write_recipe(tmp_path, recipe)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(set(json.loads(done.stdout))) == 2, "nothing else is written to standard output"
    assert (tmp_path / "a/model/model.safetensors").read_bytes() == (
        tmp_path / "b/model/model.safetensors"
    ).read_bytes()


@pytest.mark.slow
def test_local_and_ray_give_the_same_weights(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown, settings = [], ["scale.cpus_per_worker=1", "method.name=ldcrn"]
    nli_dist.train(recipe, [*settings, "output_dir=local"], on_progress=shown.append)
    # The run on Ray is a study's, so that one start of Ray tests both.
    study = ["output_dir=study", "scale.backend=ray", "study={variants: {ray: {}}, seeds: [0]}"]
    assert list(nli_dist.study(recipe, [*settings, *study]).table["variants"]) == ["ray"]
    for name in ("model/model.safetensors", "history.jsonl", "evaluations.jsonl"):
        assert (tmp_path / "local" / name).read_bytes() == (tmp_path / "study/ray-seed0" / name).read_bytes(), name
    assert not (tmp_path / "local/logs").exists() and (tmp_path / "study/logs/ray.log").exists()
    assert {"training ldcrn 1/18", "scoring ldcrn 18/18"} <= set(map(str, shown))


@pytest.mark.slow
def test_a_local_run_that_is_killed_or_stopped_ends_as_if_nothing_had_happened(recipe, trained, tmp_path):
    maths = "train.max_steps=400", "train.eval_every=40", "train.checkpoint_every=25"
    train = "train", write_recipe(tmp_path, recipe), *maths, "scale.cpus_per_worker=1", "output_dir=run"
    history = RunFolder(Location.of(tmp_path / "run")).history
    with Command(*train, cwd=tmp_path) as killed:
        killed.until(lambda: len(history.read()) > 30, "step 30")
    with Command(*train, cwd=tmp_path) as stopped:
        stopped.until(lambda: len(history.read()) > 80, "step 80")
        stopped.process.send_signal(signal.SIGINT)
        assert stopped.ends(128 + signal.SIGINT).err.endswith("resumes from the last checkpoint.\n")
    assert "Resuming run from step" in run(*train, cwd=tmp_path).err
    for name in ("model/model.safetensors", "history.jsonl", "evaluations.jsonl"):
        assert (tmp_path / "run" / name).read_bytes() == (trained(*maths) / name).read_bytes(), name
