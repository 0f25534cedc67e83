"""What each format version wrote. Never write these files anew: a release that cannot open them breaks users' stored runs.

`half` is a run that was cut off after step 4 of 6. `model` and `expected-*` come from the same run, uninterrupted.
Version 2's run mixes two weighted sets, and has Chinese words, which the two versions of words read differently.
Version 3's is calibrated, and its checkpoint is in the shares of two workers at ZeRO stage 3.
Version 4's has checksums, and its hold-out and its expert's folds keep repeated claims whole.
`v4-windows` has run format 4, and trains on the windows of long rows.

`v3-defaults` has two more runs of version 3, with their recipes. These leave the hold-out, the warm-up and the folder
to the defaults, and between them have a named teacher, one trained in the cache, a shallow expert and `init_from`.
"""

import json
import random
import shutil
from pathlib import Path

import pytest

import nli_dist
from tests.support.changes import change_weights, swap_words
from tests.support.jobs import local_job, run_here
from tests.support.tiny import read_lines, texts

V1 = Path(__file__).parent / "v1"

VERSIONS = ["v1", "v2", "v3", "v4", "v4-windows"]

each_version = pytest.mark.parametrize("stored", [V1.with_name(name) for name in VERSIONS], ids=VERSIONS)


@each_version
def test_a_stored_model_gives_its_probabilities(stored):
    model, pairs = nli_dist.load_model(stored / "model"), texts(read_lines(stored / "train.jsonl")[:3])
    expected = json.loads((stored / "expected-predictions.json").read_text())
    found = model.predict(*pairs) + model.predict(*pairs, rule="expert", strength=1)
    for answer, wanted in zip(found, expected["saved"] + expected["expert"], strict=True):
        assert answer["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-5)


@each_version
def test_a_stored_run_resumes_as_it_would_have(stored, process_group, tmp_path, monkeypatch):
    monkeypatch.setattr("nli_dist.training.precision.has_native_bf16", lambda device: True)  # `auto` was fp32 even so
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    job = local_job("half/config.yaml", [])
    run_here(job)
    for line, wanted in zip(job.folder.history.read(), read_lines(stored / "expected-history.jsonl"), strict=True):
        assert line == pytest.approx(wanted, rel=1e-4)
    model = nli_dist.load_model("half")
    assert model.expert.version == (1 if stored == V1 else 2) and (model.temperature == 1) == (stored == V1)


@pytest.fixture
def defaults(process_group, tmp_path, monkeypatch):
    shutil.copytree(V1.with_name("v3"), tmp_path / "v3")
    monkeypatch.chdir(shutil.copytree(V1.with_name("v3-defaults"), tmp_path / "v3-defaults"))
    return tmp_path


@pytest.mark.parametrize("name", ["inner-runs", "named-models"])
def test_the_recipe_that_began_a_stored_run_resumes_it(defaults, name):
    job = local_job(f"{name}.yaml", [])
    assert len(job.folder.history.read()) == 4
    run_here(job)
    for line, wanted in zip(job.folder.history.read(), read_lines(Path(f"{name}-history.jsonl")), strict=True):
        assert line == pytest.approx(wanted, rel=1e-4)


def test_a_stored_run_is_held_to_the_weights_it_recorded_and_once_resumed_to_the_whole_model(defaults):
    model = defaults / "v3/model"
    change_weights(model, random.Random(0))
    with pytest.raises(nli_dist.InputError, match=r"it starts from has changed .*; its teacher has changed"):
        local_job("named-models.yaml", [])
    shutil.copytree(V1.with_name("v3") / "model", model, dirs_exist_ok=True)
    local_job("named-models.yaml", [])
    swap_words(model, random.Random(0))
    with pytest.raises(nli_dist.InputError, match=rf"its teacher has changed \({model}\)"):
        local_job("named-models.yaml", [])
