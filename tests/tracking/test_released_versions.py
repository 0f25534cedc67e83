"""A version that an earlier release registered still opens and serves, with today's package installed."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import nli_dist
from cluster.local_cluster import free_port
from tests.support.servers import BIN, Server, answers
from tests.support.tiny import read_lines, texts

ROOT = Path(__file__).parents[2]

REGISTER = """
from pathlib import Path

from ruamel.yaml import YAML

from nli_dist.config.schema import Config
from nli_dist.storage import Location
from nli_dist.tracking.publishing import register
from nli_dist.tracking.runs import TrackedRun
from nli_dist.training.folder import RunFolder

folder, config = Location.of("run"), Config.parse(YAML(typ="safe").load(Path("run/half/config.yaml")))
register("old", RunFolder(folder), TrackedRun(folder, "old"), config, {})
"""


def register_with_release(commit, sample, folder):
    """Unpack a release into `folder`, and register a stored sample as `models:/old/1` with that release's code."""
    archive = subprocess.run(["git", "archive", commit, "nli_dist"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.xfail("a shallow clone lacks the release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    metrics = {"pairs_per_second": 1, "debias": {"rule": "none", "strength": 0}, "sets": {}}
    (shutil.copytree(sample, folder / "run") / "metrics.json").write_text(json.dumps(metrics))
    subprocess.run([sys.executable, "-c", REGISTER], cwd=folder, check=True)
    shutil.rmtree(folder / "nli_dist")


@pytest.mark.slow
def test_a_version_that_a_release_registered_opens_and_serves(tmp_path, monkeypatch):
    commit, sample, port = "f3fc581", ROOT / "tests/stored/v3", free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    register_with_release(commit, sample, tmp_path)
    premises, hypotheses = texts(read_lines(sample / "train.jsonl")[:3])
    expected = json.loads((sample / "expected-predictions.json").read_text())["saved"]

    opened = nli_dist.load_model("models:/old/1").predict(premises, hypotheses)
    command = [BIN / "mlflow", "models", "serve", "-m", "models:/old/1", "--env-manager", "local"]
    with Server(
        [*command, "--host", "127.0.0.1", "--port", port], tmp_path, lambda: answers(f"http://127.0.0.1:{port}/ping")
    ):
        records = [{"premise": p, "hypothesis": h} for p, h in zip(premises, hypotheses, strict=True)]
        response = requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}, timeout=60
        )
    assert response.status_code == 200, response.text
    for found, wanted in zip(opened + response.json()["predictions"], expected * 2, strict=True):
        assert found["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-5)


def test_the_file_stored_with_a_version_imports_only_the_name_that_every_release_keeps():
    source = ast.parse((ROOT / "nli_dist/serving/served_model.py").read_text())
    imports = [ast.unparse(node) for node in ast.walk(source) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "nli_dist" in line] == ["from nli_dist.serving.model import ServedModel"]
