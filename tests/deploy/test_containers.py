"""The MLflow and serving containers' commands, as the API server holds them, on real PostgreSQL and S3."""

import base64
import json
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import requests

import nli_dist
from cluster.local_cluster import free_port
from nli_dist.io.storage import Location
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.commands import write_recipe
from tests.support.kubernetes import OVERLAYS
from tests.support.servers import BIN, TOOLS, Server, answers

pytestmark = pytest.mark.slow


def stored(kubernetes, kind, name):
    return json.loads(kubernetes.must("get", kind, name, "--output=json"))


def secret(kubernetes, name):
    return {key: base64.b64decode(value).decode() for key, value in stored(kubernetes, "secret", name)["data"].items()}


def login(kubernetes, name):
    values = secret(kubernetes, name)
    return values["MLFLOW_TRACKING_USERNAME"], values["MLFLOW_TRACKING_PASSWORD"]


class Pod:
    """A Deployment's containers as processes. `addresses` replace variables that the manifest sets, and add none."""

    def __init__(self, kubernetes, name, folder, **addresses):
        self._kubernetes, self._folder, self._port = kubernetes, folder, free_port()
        self._addresses = addresses | {"MLFLOW_HOST": "127.0.0.1", "MLFLOW_PORT": str(self._port)}
        self._spec = stored(kubernetes, "deployment", name)["spec"]["template"]["spec"]
        self.url = f"http://127.0.0.1:{self._port}"
        for volume in self._spec.get("volumes", []):
            (folder / volume["name"]).mkdir()
            for file, text in stored(kubernetes, "configmap", volume["configMap"]["name"])["data"].items():
                (folder / volume["name"] / file).write_text(text)

    def _mounted(self, container, path):
        for mount in container.get("volumeMounts", []):
            path = path.replace(mount["mountPath"], str(self._folder / mount["name"]))
        return path

    def _environment(self, container):
        env = {}
        for source in container["envFrom"]:
            if "secretRef" in source:
                env |= secret(self._kubernetes, source["secretRef"]["name"])
            else:
                env |= stored(self._kubernetes, "configmap", source["configMapRef"]["name"])["data"]
        for variable in container["env"]:
            key = variable.get("valueFrom", {}).get("secretKeyRef")
            env[variable["name"]] = secret(self._kubernetes, key["name"])[key["key"]] if key else variable["value"]
        assert self._addresses.keys() <= env.keys()
        return {name: self._mounted(container, value) for name, value in env.items()} | self._addresses

    def initialise(self):
        for container in self._spec["initContainers"]:
            env = os.environ | {"PATH": str(BIN)} | self._environment(container)
            folder = self._mounted(container, container["workingDir"])
            done = subprocess.run(container["command"], cwd=folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

    def server(self):
        (container,) = self._spec["containers"]
        probes = {container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")}
        env = self._environment(container)
        return Server(container["command"], self._folder, lambda: all(answers(self.url + path) for path in probes), env)


@pytest.fixture(scope="module")
def create_secrets(kubernetes, s3_environment, tmp_path_factory):
    env = s3_environment | {
        "PATH": f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "KUBECONFIG": str(kubernetes.admin),
    }
    names = [f"nli-dist-{name}" for name in ("postgres", "mlflow", "job", "serving")]

    def create():
        return subprocess.check_output([OVERLAYS.parent / "create-secrets.sh"], env=env, text=True)

    kubernetes.must("delete", "secret", "--ignore-not-found", *names)
    create()
    yield create
    kubernetes.must("delete", "secret", *names)


@pytest.fixture(scope="module")
def mlflow(kubernetes, create_secrets, postgres, tmp_path_factory):
    database = urlsplit(postgres())
    pod = Pod(
        kubernetes,
        "mlflow",
        tmp_path_factory.mktemp("mlflow"),
        PGHOST=database.hostname,
        PGPORT=str(database.port),
        PGUSER=database.username,
        PGDATABASE=database.path[1:],
        MLFLOW_ARTIFACTS_DESTINATION="s3://nli/deployed",
    )
    pod.initialise()
    with pod.server() as server:
        pod.log = server.log
        yield pod


def test_secrets_are_made_once(kubernetes, create_secrets):
    before = secret(kubernetes, "nli-dist-job")
    assert create_secrets().count("kept") == 4 and secret(kubernetes, "nli-dist-job") == before
    assert len(before["MLFLOW_TRACKING_PASSWORD"]) == 48
    assert before["MLFLOW_TRACKING_PASSWORD"] not in login(kubernetes, "nli-dist-serving")


def test_mlflow_needs_a_login_and_a_known_host_except_for_probes(kubernetes, mlflow):
    def get(path, auth=None, host="mlflow.nli-dist.svc:5000"):
        return requests.get(mlflow.url + path, auth=auth, headers={"Host": host}, timeout=60).status_code

    api, job = "/api/2.0/mlflow/experiments/get?experiment_id=0", login(kubernetes, "nli-dist-job")
    assert get(api) == get(api, ("job", "not-the-password")) == get("/api/2.0/mlflow-artifacts/artifacts") == 401
    assert get(api, job) == 200
    assert (get(api, job, host="pod:5000"), get("/health", host="pod:5000")) == (403, 200)


def test_a_restart_takes_up_a_changed_password(kubernetes, mlflow):
    patch = {"stringData": {"MLFLOW_TRACKING_PASSWORD": os.urandom(12).hex()}}
    kubernetes.must("patch", "secret", "nli-dist-serving", "--patch-file=/dev/stdin", input=json.dumps(patch))
    mlflow.initialise()
    url = f"{mlflow.url}/api/2.0/mlflow/experiments/get?experiment_id=0"
    assert requests.get(url, auth=login(kubernetes, "nli-dist-serving"), timeout=60).status_code == 200


@pytest.mark.usefixtures("s3")
def test_a_job_registers_a_model_and_the_serving_container_answers_with_it(
    kubernetes, mlflow, cli, trained, recipe, tmp_path, monkeypatch
):
    def post(path, auth, **body):
        return requests.post(f"{mlflow.url}/api/2.0/mlflow/{path}", json=body, auth=auth, timeout=60).status_code

    admin = ("admin", secret(kubernetes, "nli-dist-mlflow")["MLFLOW_AUTH_ADMIN_PASSWORD"])
    job, reader = login(kubernetes, "nli-dist-job"), login(kubernetes, "nli-dist-serving")
    assert post("experiments/create", admin, name="nli-dist") == 200
    assert post("registered-models/create", admin, name="nli") == 200

    overrides = [f"output_dir={tmp_path / 'run'}", "mlflow.register=nli"]
    plan = plan_run(resolve_config(recipe, overrides))
    shutil.copytree(trained(), tmp_path / "run")  # `train` finds it finished, and only logs and registers it
    record_run(plan.folder, plan.config, plan.fingerprints)
    with monkeypatch.context() as as_job:
        for name, value in (secret(kubernetes, "nli-dist-job") | {"MLFLOW_TRACKING_URI": mlflow.url}).items():
            as_job.setenv(name, value)
        for arguments in (
            ["train", write_recipe(tmp_path, recipe), *overrides],
            ["promote", "nli", "--on", recipe["data"]["validation"], "--force"],  # it has learnt nothing
        ):
            code, out, err = cli(*arguments)
            assert code == 0, out + err
    assert any(file.name == "MLmodel" for file in Location("s3://nli/deployed").children(recursive=True))
    assert post("registered-models/alias", reader, name="nli", alias="champion", version="1") == 403

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    pair = {"premise": "A man plays a guitar.", "hypothesis": "A man sleeps."}
    serving = Pod(kubernetes, "serving", tmp_path, MLFLOW_TRACKING_URI=mlflow.url)
    with serving.server() as server:
        answer = requests.post(f"{serving.url}/invocations", json={"dataframe_records": [pair]}, timeout=60).json()
    (expected,) = nli_dist.load_model("run").predict([pair["premise"]], [pair["hypothesis"]])
    assert answer["predictions"][0]["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
    logs = mlflow.log.read_text() + server.log.read_text()
    passwords = [admin[1], job[1], reader[1], *secret(kubernetes, "nli-dist-postgres").values()]
    assert not any(password in logs for password in passwords)
