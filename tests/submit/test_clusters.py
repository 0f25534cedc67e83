"""Submitting to a real Ray cluster of two nodes with token auth, and to a real Kubernetes API server."""

import json
import os
import shutil
import subprocess
import threading
import uuid
from pathlib import Path

import pytest
import yaml

import nli_dist
from cluster.local_cluster import free_port
from nli_dist.cluster.background import in_background
from nli_dist.commands.submit import jobs
from nli_dist.run.folder import RunFolder
from tests.submit.test_dry_run import PATCHES, TRAIN, TUNE
from tests.support.commands import run, wait_for, write_recipe
from tests.support.servers import BIN

pytestmark = pytest.mark.slow

AWKWARD = 'it\'s "$HOME"; `id`\nnext'
LOST = {"jobDeploymentStatus": "Failed", "jobStatus": "RUNNING", "reason": "JobStatusCheckTimeoutExceeded"}
NOT_FOUND = "Submitter completed but Ray job not found in RayCluster."


@pytest.fixture
def name():
    return f"job-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def submitter(kubernetes, monkeypatch):
    """Every command runs with the submitter's role, and no more."""
    monkeypatch.setenv("KUBECONFIG", str(kubernetes.submitter))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow.nli-dist.svc:5000")


def read(kubernetes, kind, name):
    return json.loads(kubernetes.kubectl("get", kind, name, "-o", "json").stdout)


def set_status(kubernetes, kind, name, **status):
    """Write what the operator, the scheduler or a kubelet would."""
    done = kubernetes.kubectl(
        "patch", kind, name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )
    assert done.returncode == 0, done.stderr


def create(kubernetes, document, *flags):
    done = kubernetes.kubectl("create", "--validate=strict", *flags, "-f", "-", input=json.dumps(document))
    assert done.returncode == 0 and not done.stderr, done.stderr


def pod_from(template, name):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": name},
        "spec": template["spec"] | {"serviceAccountName": "nli-dist-submitter"},
    }


def test_ray_jobs(two_nodes, mlflow_server, s3, recipe, cli, name, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    to = ["--to", two_nodes.jobs_address]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{free_port()}")  # --to must win
    train = ["train", write_recipe(tmp_path, recipe), f"mlflow.experiment={AWKWARD}"]
    for token in ("", "wrong"):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        code, _, err = cli("submit", *to, *train)
        assert code == 2 and "Set RAY_AUTH_TOKEN" in err
    monkeypatch.setenv("RAY_AUTH_TOKEN", Path(two_nodes.client_environment["RAY_AUTH_TOKEN_PATH"]).read_text())

    followed = run(
        "submit", *to, "--name", name, "--follow", *train, "output_dir=run", f"mlflow.register={name}", cwd=tmp_path
    )
    assert (
        "starting 1 worker" in followed.out
        and "registered as version 1" in followed.out
        and f"{name}: succeeded" in followed.out
    )
    client = MlflowClient(mlflow_server.uri, mlflow_server.uri)
    version = client.get_model_version_by_alias(name, "challenger")
    assert client.get_experiment(client.get_run(version.run_id).info.experiment_id).name == AWKWARD
    assert nli_dist.load_model(f"models:/{name}@challenger").predict(["a"], ["b"]) == nli_dist.load_model(
        "run"
    ).predict(["a"], ["b"])
    assert "already" in cli("submit", *to, "--name", name, *train)[2]

    long = RunFolder(s3 / "long")
    assert (
        cli(
            "submit",
            *to,
            "--name",
            f"{name}-long",
            *train,
            f"output_dir={long.root}",
            "train.max_steps=1000000",
        )[0]
        == 0
    )
    wait_for(long.history.read, what="the second job's first step")
    assert json.loads(cli("jobs", "status", f"{name}-long", *to, "--json")[1])["state"] == "running"
    assert cli("jobs", "stop", f"{name}-long", *to, "--wait")[:2] == (0, f"{name}-long: stopped.\n")
    assert (
        cli("jobs", "status", f"{name}-long", *to)[0] == 1
        and "resumes from the last checkpoint" in cli("jobs", "logs", f"{name}-long", *to)[1]
    )

    code, out, _ = cli("submit", *to, "--wait", *train, "output_dir=gpu", "scale.use_gpu=true")
    assert (
        code == 1
        and "failed. The run needs 1 worker with 1 CPU and 1 GPU, but the cluster has 4 CPUs and 0 GPUs on 2 nodes"
        in out
    )
    assert [job["state"] for job in json.loads(cli("jobs", "list", *to, "--json")[1])] == [
        "succeeded",
        "stopped",
        "failed",
    ]
    assert cli("jobs", "status", "absent", *to)[0] == 2


def test_a_rayjobs_own_entrypoint_trains_a_model_and_a_retry_finds_it(
    submitter, kubernetes, two_nodes, mlflow_server, s3, recipe, cli, name, tmp_path
):
    laptop = tmp_path / "laptop"
    shutil.copytree(recipe["encoder"], laptop / "encoder")
    shutil.copy(recipe["data"]["train"], laptop)
    settings = [
        "encoder=laptop/encoder",
        f"data={{train: laptop/train.jsonl, cache_dir: '{s3}/cache'}}",
        f"output_dir={s3}/run",
        "scale={workers: 2, use_gpu: false}",
        "k8s.cpu_workers.cpu=2",
    ]
    settings += [f"mlflow.register={name}", f"mlflow.experiment={AWKWARD}", f"k8s.mlflow_uri={mlflow_server.uri}"]
    code, _, err = cli(
        "submit",
        "--to",
        "k8s",
        "--name",
        name,
        "train",
        write_recipe(tmp_path, recipe),
        *settings,
    )
    assert code == 0, err
    shutil.rmtree(laptop)
    spec = read(kubernetes, "rayjob", name)["spec"]

    # The operator's submitter runs this line in bash, with the environment in double quotes and the entrypoint bare.
    runtime_env = json.dumps(json.dumps(yaml.safe_load(spec["runtimeEnvYAML"])))
    line = f"{BIN}/ray job submit --address {two_nodes.jobs_address} --runtime-env-json {runtime_env} -- {spec['entrypoint']}"
    env = os.environ | two_nodes.client_environment | {"RAY_ADDRESS": two_nodes.jobs_address}
    first, retry = (
        subprocess.run(["bash", "-ce", line], env=env, capture_output=True, text=True, timeout=900) for _ in range(2)
    )
    assert first.returncode == retry.returncode == 0, first.stdout + first.stderr
    assert "already finished" in retry.stdout and "registered as version 1" in retry.stdout
    assert (s3 / "run/metrics.json").read_json()["workers"] == 2
    assert yaml.safe_load((s3 / "run/config.yaml").read())["mlflow"]["experiment"] == AWKWARD
    assert nli_dist.load_model(f"{s3}/run").predict(["A man is running."], ["The man is eating."])[0]["label"]


@pytest.mark.parametrize(
    "arguments",
    [
        [*TRAIN, "scale.use_gpu=false"],
        [*TRAIN, "k8s.cluster=nli-dist"],
        [*TUNE, "k8s.gpus_per_node=2"],
        [*TRAIN, *PATCHES],
        [
            *TRAIN,
            "k8s={queue: q, secrets: [a], image_pull_secrets: [b], tolerations: [{key: k, operator: Exists}]}",
            "k8s.volumes=[{claim: c, mount_path: /c}]",
        ],
    ],
)
def test_generated_rayjobs_and_their_pods_pass_strict_validation(submitter, kubernetes, cli, name, arguments):
    code, _, err = cli("submit", "--to", "k8s", "--name", name, *arguments)
    assert code == 0, err
    spec = read(kubernetes, "rayjob", name)["spec"]
    cluster = spec.get("rayClusterSpec")
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]] if cluster else []
    for template in (spec["submitterPodTemplate"], *(group["template"] for group in groups)):
        create(kubernetes, pod_from(template, name), "--dry-run=server")  # the namespace enforces restricted pods
    if not cluster:
        own = read(kubernetes, "raycluster", "nli-dist")["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0][
            "image"
        ]
        assert spec["submitterPodTemplate"]["spec"]["containers"][0]["image"] == own
        assert yaml.safe_load(spec["runtimeEnvYAML"])["env_vars"]["NLI_DIST_MAX_NODES"].startswith("4x4cpu")


def test_status_handles_each_state_that_the_operator_writes(submitter, kubernetes, cli, name):
    cli("submit", "--to", "k8s", "--name", name, *TRAIN, "k8s.queue=research")
    for deployment, job, more, state, note in [
        ("", "", {}, "pending", "check that the operator runs"),
        ("Initializing", "", {}, "pending", "cluster is starting"),
        ("Waiting", "", {}, "pending", "waits for a job"),
        ("Suspending", "RUNNING", {}, "pending", "being suspended"),
        ("Suspended", "", {}, "pending", "quota in the queue 'research'"),
        ("Running", "PENDING", {}, "pending", "being sent"),
        ("Running", "RUNNING", {}, "running", ""),
        ("Running", "SUCCEEDED", {}, "running", ""),
        ("Running", "FAILED", {}, "running", ""),
        ("Retrying", "FAILED", {}, "pending", "being retried"),
        ("Complete", "SUCCEEDED", {}, "succeeded", ""),
        ("Complete", "STOPPED", {}, "stopped", ""),
        ("Complete", "FAILED", {}, "failed", "ended as FAILED"),
        (
            "Failed",
            "FAILED",
            {"reason": "AppFailed", "message": "last logs:\nError: Training diverged\n"},
            "failed",
            "AppFailed: Training diverged",
        ),
        ("Failed", "SUCCEEDED", {"reason": "SubmissionFailed", "message": ""}, "failed", "SubmissionFailed"),
        ("Failed", "", {"reason": "PreRunningDeadlineExceeded", "message": "too slow"}, "failed", "too slow"),
        ("Failed", "RUNNING", {"reason": "JobStatusCheckTimeoutExceeded"}, "failed", "Submit it again"),
        ("Failed", "RUNNING", {"reason": "SubmissionFailed"}, "failed", "head was lost"),
        ("Failed", "RUNNING", {"reason": "AppFailed", "message": NOT_FOUND}, "failed", "head was lost"),
        ("Failed", "FAILED", {"message": "The RayJob submitter finished at 2026-01-01"}, "failed", "head was lost"),
        ("Failed", "FAILED", {"message": "Job supervisor actor died: its node died"}, "failed", "head was lost"),
        ("Running", "RUNNING", {"jobStatusCheckFailureStartTime": "2026-01-01T00:00:00Z"}, "running", "not answered"),
        ("ValidationFailed", "", {"reason": "ValidationFailed", "message": "bad spec"}, "failed", "bad spec"),
    ]:
        set_status(kubernetes, "rayjob", name, jobDeploymentStatus=deployment, jobStatus=job, **more)
        code, out, _ = cli("jobs", "status", name, "--to", "k8s", "--json")
        assert (json.loads(out)["state"], code) == (state, int(state in ("failed", "stopped"))) and note in json.loads(
            out
        )["message"]
        assert json.loads(out)["lost_head"] == (note in ("Submit it again", "head was lost"))


@pytest.mark.parametrize(
    ("endings", "code", "result"),
    [
        ([LOST, {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}], 0, "succeeded"),
        ([LOST] * 4, 1, "Submit it again"),
        ([{"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "reason": "AppFailed"}], 1, "AppFailed"),
        ([LOST, "delete"], 1, "stopped. Its RayJob was removed"),
    ],
)
def test_waiting_resubmits_a_rayjob_only_after_a_lost_head(
    submitter, kubernetes, cli, name, monkeypatch, endings, code, result
):
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0.1)
    seen = {}

    def new_job():
        listed = json.loads(kubernetes.must("get", "rayjobs", "-o", "json"))["items"]
        ours = {job["metadata"]["name"]: job["spec"] for job in listed if job["metadata"]["name"].startswith(name)}
        return {key: spec for key, spec in ours.items() if key not in seen}

    def operate():
        for ending in endings:
            seen.update(wait_for(new_job, 60))
            if ending == "delete":
                kubernetes.must("delete", "rayjob", list(seen)[-1])
            else:
                set_status(kubernetes, "rayjob", list(seen)[-1], **ending)

    operator = in_background(operate)
    ended = cli("submit", "--to", "k8s", "--name", name, "--follow", *TRAIN)
    operator.result()
    assert ended[0] == code and result in ended[1].splitlines()[-1] and not new_job()
    assert ended[2].count("is submitted again as") == len(endings) - 1
    assert len({spec["entrypoint"] for spec in seen.values()}) == 1
    for job, spec in seen.items():
        assert spec["submitterPodTemplate"]["metadata"]["labels"]["nli-dist/job"] == job


def test_a_job_that_cannot_be_scheduled_says_why(submitter, kubernetes, cli, name):
    cli("submit", "--to", "k8s", "--name", name, *TRAIN)
    set_status(kubernetes, "rayjob", name, jobDeploymentStatus="Initializing", rayClusterName=f"{name}-abcde")
    subject = {"kind": "RayCluster", "name": f"{name}-abcde", "namespace": "nli-dist"}
    create(
        kubernetes,
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": "Warning",
            "reason": "FailedToCreateWorkerPod",
            "message": "exceeded quota",
        },
    )
    assert "FailedToCreateWorkerPod: exceeded quota" in cli("jobs", "status", name)[1]
    create(
        kubernetes,
        pod_from(read(kubernetes, "rayjob", name)["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"], name),
    )
    set_status(
        kubernetes,
        "pod",
        name,
        conditions=[{"type": "PodScheduled", "status": "False", "message": "3 Insufficient nvidia.com/gpu"}],
    )
    assert "cannot be scheduled: 3 Insufficient nvidia.com/gpu" in cli("jobs", "status", name)[1]


def test_the_submitters_role_runs_every_command_and_reads_no_secret(submitter, kubernetes, cli, name):
    assert cli("submit", "--to", "k8s", "--name", name, *TRAIN)[0] == 0
    assert name in cli("jobs", "list")[1] and "no output yet" in cli("jobs", "logs", name)[2]
    create(kubernetes, pod_from(read(kubernetes, "rayjob", name)["spec"]["submitterPodTemplate"], name))
    set_status(kubernetes, "pod", name, phase="Running")
    assert cli("jobs", "logs", name)[0] == 0  # the server lets the role read the log; with no kubelet, it is empty
    ending = threading.Timer(
        1, lambda: set_status(kubernetes, "rayjob", name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    )
    ending.start()
    assert cli("jobs", "logs", name, "--follow")[:2] == (0, f"{name}: succeeded.\n")
    assert cli("jobs", "stop", name)[:2] == (0, f"{name}: succeeded.\n")
    set_status(kubernetes, "rayjob", name, jobDeploymentStatus="Running", jobStatus="RUNNING")
    assert cli("jobs", "stop", name)[0] == 0 and "There is no job" in cli("jobs", "status", name)[2]
    assert "Forbidden" in kubernetes.kubectl("get", "secrets", config=kubernetes.submitter).stderr


def test_what_kubernetes_refuses_is_explained(submitter, kubernetes, recipe, cli, name, monkeypatch, tmp_path):
    def refused(*more, code=2):
        result = cli("submit", "--to", "k8s", "--name", name, *TRAIN, *more)
        assert result[0] == code
        return result[2]

    assert "may not create rayjobs in the namespace 'default'" in refused("k8s.namespace=default")
    assert "no RayCluster named 'absent'" in refused("k8s.cluster=absent")
    assert "unknown field" in refused("k8s.tolerations=[{efect: NoSchedule}]")
    refused(code=0)
    assert "already" in refused()
    shared = ["--shared", tmp_path / "team", f"output_dir={tmp_path}/team/run", f"data.train={recipe['data']['train']}"]
    (tmp_path / "team").mkdir()
    assert "already" in refused(*shared) and not any((tmp_path / "team").iterdir())  # a refused job uploads nothing
    monkeypatch.setenv("KUBECONFIG", str(kubernetes.admin))
    assert "no namespace 'absent'" in refused("k8s.namespace=absent")

    away = yaml.safe_load(Path(kubernetes.admin).read_text())
    away["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "away").write_text(json.dumps(away))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "away"))
    assert "Cannot reach Kubernetes" in refused(code=1)


def test_missing_crds_are_named(submitter, kubernetes, shared, cli):
    kubernetes.kubectl("delete", "crd", "rayjobs.ray.io")
    try:
        wait_for(lambda: "does not have KubeRay's CRDs" in cli("submit", "--to", "k8s", *TRAIN)[2], 30)
        assert cli("jobs", "list")[0] == 2
    finally:
        kubernetes.kubectl("apply", "--server-side", "-f", str(shared / "kuberay/ray.io_rayjobs.yaml"))
        kubernetes.kubectl("wait", "--for=condition=Established", "crd/rayjobs.ray.io")
