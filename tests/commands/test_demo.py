import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import torch

from nli_dist.data.synthetic import generate
from tests.support.commands import Command, wait_for


def test_the_generated_labels_follow_from_the_facts_and_the_cue_is_planted():
    cues = {"Clearly": "entailment", "Today": "neutral", "Actually": "contradiction"}
    for share in (0.0, 0.8):
        rows = generate(2000, 0, share)
        assert sum(cues[row["hypothesis"].split()[0]] == row["label"] for row in rows) / 2000 == pytest.approx(
            share, abs=0.03
        )
    for row in rows:
        claim = row["hypothesis"].split(" is ")[1].rstrip(".")
        if claim.removeprefix("not ") in row["premise"]:
            assert row["label"] == ("contradiction" if claim.startswith("not ") else "entailment")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The ended command, its folder, and the parent of each Ray head and training worker that it started."""
    folder, parents = tmp_path_factory.mktemp("demo"), {"gcs_server": {}, "RayTrainWorker": {}}

    def has_ended():
        for process in command.processes():
            with suppress(psutil.Error):
                for title, found in parents.items():
                    if title in "".join(process.cmdline()[:1]):
                        found.setdefault(process.pid, " ".join(psutil.Process(process.ppid()).cmdline()))
        with suppress(subprocess.TimeoutExpired):
            command.process.wait(0.5)
        return command.process.returncode is not None

    with Command("demo", "--out", "demo", "train.max_steps=12", cwd=folder) as command:
        wait_for(has_ended, 900, "the demo")
        assert command.ends().processes() == []
    return command, folder, parents


@pytest.mark.slow
def test_the_demo_starts_ray_once(demo):
    assert len(demo[2]["gcs_server"]) == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="only CPU workers on Linux are forked")
def test_the_workers_of_all_three_runs_are_forks_of_one_process(demo):
    parents = list(demo[2]["RayTrainWorker"].values())
    assert len(parents) == 6 and len(set(parents)) == 1 and "fork_server" in parents[0]


@pytest.mark.slow
def test_the_demo_trains_three_methods_on_bert_tiny_and_compares_them(demo):
    command, folder, _ = demo
    assert "The corpus is generated" in command.out and "misleading" in command.out
    assert "Comparison with baseline" in (folder / "demo/report.html").read_text()
    for method in ("baseline", "ldcrn", "multihead"):
        metrics = json.loads((folder / "demo" / method / "metrics.json").read_text())
        assert (metrics["method"], metrics["workers"], metrics["packed"], metrics["steps"]) == (method, 2, True, 12)
        row = next(line for line in command.out.splitlines() if line.startswith(method))
        assert f"{100 * metrics['sets']['misleading']['accuracy']:.1f}" in row
