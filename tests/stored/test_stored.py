"""What format version 1 wrote. Never write these files anew: a release that cannot open them breaks users' stored runs.

`half` is a run that was cut off after step 4 of 6. `model` and `expected-*` come from the same run, uninterrupted.
"""

import json
import shutil
from pathlib import Path

import pytest

import nli_dist
from tests.support.jobs import local_job, run_here
from tests.support.tiny import read_lines, texts

V1 = Path(__file__).parent / "v1"


def test_a_stored_model_gives_its_probabilities():
    model, pairs = nli_dist.load_model(V1 / "model"), texts(read_lines(V1 / "train.jsonl")[:3])
    expected = json.loads((V1 / "expected-predictions.json").read_text())
    found = model.predict(*pairs) + model.predict(*pairs, rule="expert", strength=1)
    for answer, wanted in zip(found, expected["saved"] + expected["expert"], strict=True):
        assert answer["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-5)


def test_a_stored_run_resumes_as_it_would_have(process_group, tmp_path, monkeypatch):
    monkeypatch.setattr("nli_dist.training.precision.has_native_bf16", lambda device: True)  # `auto` was fp32 even so
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    job = local_job("half/config.yaml", [])
    run_here(job)
    for line, wanted in zip(job.folder.history.read(), read_lines(V1 / "expected-history.jsonl"), strict=True):
        assert line == pytest.approx(wanted, rel=1e-4)
