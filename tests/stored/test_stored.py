"""What each format version wrote. Never write these files anew: a release that cannot open them breaks users' stored runs.

`half` is a run that was cut off after step 4 of 6. `model` and `expected-*` come from the same run, uninterrupted.
Version 2's run mixes two weighted sets, and has Chinese words, which the two versions of words read differently.
Version 3's is calibrated, and its checkpoint is in the shares of two workers at ZeRO stage 3.
"""

import json
import shutil
from pathlib import Path

import pytest

import nli_dist
from tests.support.jobs import local_job, run_here
from tests.support.tiny import read_lines, texts

V1 = Path(__file__).parent / "v1"

each_version = pytest.mark.parametrize("stored", [V1, V1.with_name("v2"), V1.with_name("v3")], ids=["v1", "v2", "v3"])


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
