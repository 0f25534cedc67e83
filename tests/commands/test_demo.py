import json
import subprocess
from contextlib import suppress

import psutil
import pytest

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
    """The ended command, its folder, and the process id of each Ray head and training worker that it started."""
    folder, pids = tmp_path_factory.mktemp("demo"), {"gcs_server": set(), "RayTrainWorker": set()}

    def has_ended():
        for process in command.processes():
            with suppress(psutil.Error):
                for title, found in pids.items():
                    if title in "".join(process.cmdline()[:1]):
                        found.add(process.pid)
        with suppress(subprocess.TimeoutExpired):
            command.process.wait(0.5)
        return command.process.returncode is not None

    with Command("demo", "--out", "demo", "train.max_steps=12", cwd=folder) as command:
        wait_for(has_ended, 900, "the demo")
        assert command.ends().processes() == []
    return command, folder, pids


@pytest.mark.slow
def test_the_demo_starts_ray_once(demo):
    assert len(demo[2]["gcs_server"]) == 1


@pytest.mark.slow
def test_each_of_the_three_runs_starts_two_workers(demo):
    assert len(demo[2]["RayTrainWorker"]) == 6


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
