"""The whole command on its own private cluster, with dropout on: uninterrupted, and then through every kind of stop."""

import json
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from nli_dist.io.storage import Location
from nli_dist.run.folder import Log
from tests.support.commands import Command, run, write_recipe
from tests.support.tiny import read_lines

pytestmark = pytest.mark.slow

STEPS = 300
SETTINGS = [
    "method.name=ldcrn",
    "scale.workers=2",
    f"train.max_steps={STEPS}",
    "train.eval_every=40",
    "train.checkpoint_every=25",
]


def step(folder):
    return len(Log(Location.of(folder / "history.jsonl")).read())


def named(command, title):
    found = []
    for process in command.processes():
        with suppress(psutil.Error):
            found += [process] * (title in " ".join(process.cmdline()))
    return found


@pytest.fixture(scope="module")
def story(recipe, tmp_path_factory):
    """Runs `whole` to its end. Runs `broken` through a SIGKILL, a SIGTERM and a lost worker. Notes what it sees."""
    root = tmp_path_factory.mktemp("faults")
    home = root / "home"
    home.mkdir()
    train = ["train", write_recipe(root, recipe), *SETTINGS]
    where = {"cwd": root, "env": {"HOME": str(home)}}
    seen = SimpleNamespace(root=root, home=home, train=train, where=where)
    broken = root / "broken"

    with Command(*train, "output_dir=whole", "--json", **where) as seen.whole:
        seen.whole.until(lambda: step(root / "whole") > 0, "its first step")
        dashboard = named(seen.whole, "dashboard.py")[0]
        seen.daemon_environment = dashboard.environ()
        seen.has_bootstrap_file = Path(seen.daemon_environment["HOME"], "ray_bootstrap_config.yaml").exists()
        seen.worker_home = named(seen.whole, "RayTrainWorker")[0].environ()["HOME"]
        seen.listening = set()
        for process in seen.whole.processes():
            with suppress(psutil.Error):
                seen.listening |= {
                    (c.laddr.ip, process.name()) for c in process.net_connections() if c.status == "LISTEN"
                }
        seen.whole.ends()
        seen.left_by_whole = seen.whole.processes()

    with Command(*train, "output_dir=broken", **where) as killed:
        killed.until(lambda: (broken / "run.json").exists(), "it took the folder")
        seen.second = run(*train, "output_dir=broken", **where, code=2)
        killed.until(lambda: step(broken) > 40, "step 40")
    assert not (broken / "metrics.json").exists()

    with Command(*train, "output_dir=broken", **where) as seen.terminated:
        seen.terminated.until(lambda: step(broken) > 110, "step 110")
        seen.terminated.process.send_signal(signal.SIGTERM)
        seen.terminated.process.wait(60)
        seen.left_by_terminated = seen.terminated.processes()

    with Command(*train, "output_dir=broken", **where) as seen.last:
        seen.last.until(lambda: step(broken) > 185, "step 185")
        named(seen.last, "RayTrainWorker")[-1].kill()
        seen.last.ends()
    return seen


def test_the_run_ends_as_if_nothing_had_happened(story):
    whole, broken = story.root / "whole", story.root / "broken"
    assert "Resuming broken from step" in story.last.err and "restart 1 of 3" in story.last.err
    assert [line["step"] for line in read_lines(broken / "history.jsonl")] == list(range(1, STEPS + 1))
    for name in (
        "history.jsonl",
        "evaluations.jsonl",
        "model/model.safetensors",
        f"checkpoints/step-{STEPS:09d}/weights.safetensors",
    ):
        assert (broken / name).read_bytes() == (whole / name).read_bytes(), name
    assert json.loads((broken / "metrics.json").read_text())["sets"] == json.loads(story.whole.out)["sets"]


def test_mlflow_has_one_run_for_each_with_every_step_once(story):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{story.root / 'mlflow.db'}")
    runs = {
        found.info.run_name: found
        for found in client.search_runs([client.get_experiment_by_name("nli-dist").experiment_id])
    }
    assert len(client.search_runs([runs["whole"].info.experiment_id])) == 2
    info, data = runs["broken"].info, runs["broken"].data
    losses = sorted((point.step, point.value) for point in client.get_metric_history(info.run_id, "loss"))
    assert losses == [(line["step"], line["loss"]) for line in read_lines(story.root / "broken/history.jsonl")]
    assert (info.status, data.params["method.lambda"], data.tags["scale.workers"]) == ("FINISHED", "0.5", "2")
    assert data.metrics["test/accuracy"] == json.loads(story.whole.out)["sets"]["test"]["accuracy"]
    assert "report.html" in [file.path for file in client.list_artifacts(info.run_id)]
    assert data.params["fingerprint.train"] and {"eval/accuracy", "system/process_memory_megabytes"} <= set(
        data.metrics
    )


def test_sigterm_says_how_to_resume_and_no_end_leaves_a_process(story):
    assert story.terminated.process.returncode == 128 + signal.SIGTERM
    assert story.terminated.err.endswith("The same command resumes from the last checkpoint.\n")
    assert story.left_by_terminated == story.left_by_whole == []


def test_a_folder_in_use_is_refused(story):
    assert "is in use by another command" in story.second.err


def test_the_private_cluster_stays_on_loopback_and_out_of_the_users_home(story):
    assert story.has_bootstrap_file and story.daemon_environment["HOME"] != str(story.home) == story.worker_home
    assert story.daemon_environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert (
        story.listening and {found for found in story.listening if not found[0].endswith(("127.0.0.1", "::1"))} == set()
    )
    assert [path for path in story.home.iterdir() if "ray" in path.name] == []
    token = story.daemon_environment["RAY_AUTH_TOKEN"].encode()
    assert not any(token in file.read_bytes() for file in story.root.rglob("*") if file.is_file())


def test_rays_output_goes_to_a_file(story):
    assert "worker group" in (story.root / "whole/logs/ray.log").read_text()
    assert "pid=" not in story.whole.err and "INFO" not in story.whole.err


def test_a_finished_run_is_left_alone(story, cli, monkeypatch):
    monkeypatch.chdir(story.root)
    before = {file: file.stat().st_mtime_ns for file in (story.root / "whole").rglob("[!.]*")}
    code, out, err = cli("train", "whole/config.yaml", "--json")
    assert (code, out) == (0, story.whole.out) and "already finished" in err
    code, _, err = cli("train", "whole/config.yaml", "seed=1")
    assert code == 2 and "seed was 0, now 1" in err
    assert {file: file.stat().st_mtime_ns for file in before} == before
