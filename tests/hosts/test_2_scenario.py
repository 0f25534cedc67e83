"""A user on a laptop follows `docs/deployment.md`, while the cluster loses two workers and its head.

The steps run in this order, and any of them can be chosen with `-k`. The run is submitted when a step first needs it.
It trains slowly until a step needs its result, so that it cannot end before a fault arrives.
"""

import csv
import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from safetensors.numpy import load_file

from nli_dist.data.synthetic import generate
from tests.hosts import paced
from tests.hosts.deployment import BUCKET, DASHBOARD, until
from tests.support.commands import write_recipe
from tests.support.serving import total
from tests.support.tiny import save_encoder

STEPS, CHECKPOINT_EVERY = 400, 40
RECIPE = {
    "encoder": "./encoder",
    "method": "paced:Paced",
    "data": {"train": "train.csv", "validation": "dev.csv"},
    "train": {"max_steps": STEPS, "batch_size": 16, "lr": 1e-3, "dropout": 0, "log_every": 5}
    | {
        "eval_every": STEPS,
        "checkpoint_every": CHECKPOINT_EVERY,
    },  # With one evaluation, the last step's model is saved.
    "scale": {"use_gpu": False, "precision": "fp32"},
}
RUN = f"s3://{BUCKET}/runs/first"
PAIR = {"premise": "A man is sleeping and wearing red.", "hypothesis": "Actually the man is running."}


@pytest.fixture(scope="module")
def laptop(deployment, tmp_path_factory):
    """The laptop, with data, an encoder, a method and a recipe that no other host has."""
    folder = tmp_path_factory.mktemp("laptop")
    rows = list({(row["premise"], row["hypothesis"]): row for row in generate(2000, 0)}.values())
    for name, part in {"dev": rows[:200], "gate": rows[200:500], "train": rows[500:]}.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([list(part[0]), *(row.values() for row in part)])
    save_encoder(folder / "encoder")
    shutil.copy(paced.__file__, folder)
    write_recipe(folder, RECIPE)
    (folder / "pair.csv").write_text(f"{','.join(PAIR)}\n{','.join(PAIR.values())}\n")
    deployment.laptop.put(folder)
    return deployment.laptop


class Run:
    """The submitted run. `submit` is the laptop's command, which waits for it."""

    def __init__(self, deployment, laptop):
        self._deployment = deployment
        self.fill_cluster()
        settings = f"output_dir={RUN}", "scale.workers=2", "scale.zero_stage=2", "mlflow.register=nli"
        command = "nli-dist", "submit", "--to", DASHBOARD, "--wait", "--name=first", "train", "recipe.yaml", *settings
        self.submit = laptop.start("submit", *command)

    def fill_cluster(self):
        """Bring the cluster up to two workers, on both of which the run is slow. Return the newer one."""
        self._deployment.start_workers(2)
        for host in self._deployment.workers:
            host.run("touch", paced.STEPS)
        return self._deployment.workers[-1]

    def wait_for_steps(self, host, count):
        """Wait until one process on the host has begun `count` steps, and return its steps."""
        what = f"{host.name} took {count} steps"
        return until(lambda: next((s for s in attempts(host) if len(s) >= count), None), what, self.submit, 600)

    def wait_for_checkpoint(self):
        """Wait until the bucket has the run's next checkpoint, and return its step."""
        step = (attempts(self._deployment.workers[0])[-1][-1] // CHECKPOINT_EVERY + 1) * CHECKPOINT_EVERY
        assert step < STEPS, "The run is about to end."
        state = f"runs/first/checkpoints/step-{step:09d}/state.json"
        until(lambda: self._deployment.read(state), f"step {step} was saved", self.submit)
        return step

    def output(self):
        return self._deployment.laptop.run("nli-dist", "jobs", "logs", "first", "--to", DASHBOARD)


def attempts(host):
    """Return the steps that each training process on the host has begun, with the oldest process first."""
    steps = defaultdict(list)
    for line in host.path(paced.STEPS).read_text().split("\n")[:-1]:
        process, step = line.split()
        steps[process].append(int(step))
    return list(steps.values())


def go_at_full_speed(deployment):
    for host in deployment.workers:
        host.path(paced.STEPS).unlink(missing_ok=True)


@pytest.fixture(scope="module")
def running(deployment, laptop):
    run = Run(deployment, laptop)
    for host in deployment.workers:
        run.wait_for_steps(host, 5)
    return run


@pytest.fixture(scope="module")
def finished(running, deployment):
    go_at_full_speed(deployment)
    until(lambda: running.submit.poll() == 0, "the run succeeded", running.submit)
    return running


@pytest.fixture(scope="module")
def reference(laptop):
    """The command of the same run on the laptop alone. It goes on in the background, and has its own MLflow."""
    command = "nli-dist", "train", "recipe.yaml", "output_dir=reference", "scale.backend=local"
    return laptop.start("reference", "env", "--unset=MLFLOW_TRACKING_URI", *command)


def test_a_laptops_files_train_on_two_hosts(running, deployment):
    for host in deployment.workers:
        assert running.wait_for_steps(host, 5)[:5] == [1, 2, 3, 4, 5]
    for host in (deployment.head, *deployment.workers):
        assert not host.path("train.csv").exists() and not host.path("encoder").exists()


def test_a_preempted_worker_loses_no_step(running, deployment):
    survivor, victim = deployment.workers
    victim.terminate(victim.ray)
    until(lambda: victim.ray.poll() is not None, f"`ray start` on {victim.name} ended after SIGTERM", running.submit)
    victim.unplug()
    first_step = running.wait_for_steps(running.fill_cluster(), 5)[0]
    last_step = attempts(survivor)[0][-1]
    assert first_step == last_step + 1, f"The run stopped at step {last_step}, but went on with step {first_step}."
    assert "pre-empted" in running.output()


def test_the_log_is_in_the_runs_folder_while_the_job_runs(running, deployment):
    until(lambda: deployment.read("runs/first/logs/ray.log"), "logs/ray.log had any text", running.submit, 60)
    assert deployment.read("runs/first/metrics.json") is None, "The run has finished already."


def test_an_unplugged_worker_costs_only_the_steps_since_a_checkpoint(running, deployment, reference):
    """The reference run starts here, since the cores are idle until Ray notices the loss."""
    victim = deployment.workers[0]  # This is the older one, so the run ends up with neither of its first hosts.
    saved = running.wait_for_checkpoint()
    victim.unplug()
    first_step = running.wait_for_steps(running.fill_cluster(), 5)[0]
    assert first_step > saved, f"Step {saved} was saved, but the run went back to step {first_step}."
    assert "A worker was lost" in running.output()


def test_after_a_lost_head_the_waiting_command_submits_the_run_again(running, deployment):
    saved = running.wait_for_checkpoint()
    for host in (deployment.head, *deployment.workers):
        host.unplug()
    deployment.start_head()
    first_step = running.wait_for_steps(running.fill_cluster(), 5)[0]
    assert first_step > saved, f"Step {saved} was saved, but the run went back to step {first_step}."
    assert "It was deleted" not in running.submit.log.read_text()


def test_the_weights_are_those_of_an_uninterrupted_run(reference, finished, deployment, laptop):
    until(lambda: reference.poll() == 0, "the reference run succeeded", reference)
    found = [json.loads(line) for line in deployment.read("runs/first/history.jsonl").splitlines()]
    expected = [json.loads(line) for line in laptop.path("reference/history.jsonl").read_text().splitlines()]
    assert [record["step"] for record in found] == [record["step"] for record in expected]
    assert [record["loss"] for record in found] == pytest.approx([record["loss"] for record in expected], abs=1e-4)

    fetch = (
        f"import boto3; boto3.client('s3').download_file('{BUCKET}', 'runs/first/model/model.safetensors', 'weights')"
    )
    laptop.run("python", "-c", fetch)
    found, expected = (load_file(laptop.path(file)) for file in ("weights", "reference/model/model.safetensors"))
    assert found.keys() == expected.keys()
    # Softmax ignores the bias of attention's keys. Its gradient is only rounding error, which Adam scales up.
    for name in (name for name in expected if not name.endswith("key.bias")):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-5, err_msg=name)


def test_a_search_of_two_trials(deployment, laptop):
    deployment.start_workers(2)
    go_at_full_speed(deployment)  # If the run is still going, it must end and free the workers.
    settings = f"output_dir=s3://{BUCKET}/runs/search", "method.name=baseline", "train.max_steps=10", "scale.workers=1"
    settings += "tune.concurrency=2", "tune.space={train.lr: {grid: [0.001, 0.003]}}"
    search = laptop.start(
        "search", "nli-dist", "submit", "--to", DASHBOARD, "--follow", "tune", "recipe.yaml", *settings
    )
    until(lambda: search.poll() == 0, "the search succeeded", search, 600)
    trials = json.loads(deployment.read("runs/search/trials.json"))
    assert sorted(trial["params"]["train.lr"] for trial in trials) == [0.001, 0.003]
    assert all(trial["score"] is not None for trial in trials) and deployment.read("runs/search/best.yaml")


def test_the_promoted_model_answers_from_both_serving_hosts(finished, deployment, laptop):
    promotion = json.loads(laptop.run("nli-dist", "promote", "nli", "--on", "gate.csv", "--json"))
    assert (promotion["decision"], promotion["candidate"]) == ("promoted", 1)

    expected = json.loads(laptop.run("nli-dist", "predict", RUN, "pair.csv"))
    for host in (deployment.head, *deployment.workers):  # This frees memory for the server's cluster.
        host.unplug()
    wget = "wget", "--output-document=-", f"--header=Authorization: Bearer {deployment.serving_token}"
    post = *wget, "--header=Content-Type: application/json", f"--post-data={json.dumps({'records': [PAIR]})}"
    urls = deployment.start_serving()
    for url in urls:
        answer = json.loads(laptop.run(*post, f"{url}/predict"))
        assert answer["model"] == {"name": "nli", "version": 1}
        assert answer["results"][0]["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)

    def counts():
        page = laptop.run(*wget, f"{urls[0]}/metrics")
        return total(page, "model_info", version="1"), total(page, "requests_total", status="200")

    until(lambda: counts() == (2, 2), "one scrape had the metrics of both replicas", seconds=120)
