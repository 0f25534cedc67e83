"""The commands of MLflow's containers and the RayService's application, as the API server holds them.

They run on real PostgreSQL, S3 and Ray.
"""

import base64
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from ruamel.yaml import YAML

import nli_dist
from cluster.local_cluster import LocalCluster, free_port
from nli_dist.io.storage import Location
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.serving.defaults import TOKEN_VARIABLE
from tests.support.commands import wait_for, write_recipe
from tests.support.kubernetes import OVERLAYS
from tests.support.servers import BIN, TOOLS, Server, answers
from tests.support.serving import PAIR, total

pytestmark = pytest.mark.slow


def stored(kubernetes, kind, name):
    return json.loads(kubernetes.must("get", kind, name, "--output=json"))


def secret(kubernetes, name):
    return {key: base64.b64decode(value).decode() for key, value in stored(kubernetes, "secret", name)["data"].items()}


def login(kubernetes, name):
    values = secret(kubernetes, name)
    return values["MLFLOW_TRACKING_USERNAME"], values["MLFLOW_TRACKING_PASSWORD"]


def container_environment(kubernetes, container):
    env = {}
    for source in container["envFrom"]:
        if "secretRef" in source:
            env |= secret(kubernetes, source["secretRef"]["name"])
        else:
            env |= stored(kubernetes, "configmap", source["configMapRef"]["name"])["data"]
    for variable in container["env"]:
        key = variable.get("valueFrom", {}).get("secretKeyRef")
        env[variable["name"]] = secret(kubernetes, key["name"])[key["key"]] if key else variable["value"]
    return env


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
        env = container_environment(self._kubernetes, container)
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
    names = [f"nli-dist-{name}" for name in ("postgres", "mlflow", "job", "serving", "serving-token")]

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
    assert create_secrets().count("kept") == 5 and secret(kubernetes, "nli-dist-job") == before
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
def test_a_job_registers_a_model_and_the_rayservices_application_answers_with_it(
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
    service, port = stored(kubernetes, "rayservice", "serving")["spec"], free_port()
    (container,) = service["rayClusterConfig"]["workerGroupSpecs"][0]["template"]["spec"]["containers"]
    variables = container_environment(kubernetes, container) | {"MLFLOW_TRACKING_URI": mlflow.url}
    config = YAML(typ="safe").load(service["serveConfigV2"]) | {"http_options": {"host": "127.0.0.1", "port": port}}
    url, token = f"http://127.0.0.1:{port}", variables[TOKEN_VARIABLE]
    with LocalCluster(nodes=1, cpus=4, environment=variables) as cluster, requests.Session() as client:
        client.headers["Authorization"] = f"Bearer {token}"
        ray_token = Path(cluster.client_environment["RAY_AUTH_TOKEN_PATH"])

        def two_replicas_run():
            found = requests.request("GET", **route).json()["applications"]["nli-dist"]
            assert found["status"] != "DEPLOY_FAILED", found["message"]
            time.sleep(0.5)
            return found["status"] == "RUNNING" and len(found["deployments"]["Replica"]["replicas"]) == 2

        # These are the operator's calls.
        route = {"url": f"{cluster.jobs_address}/api/serve/applications/", "timeout": 300}
        route["headers"] = {"Authorization": f"Bearer {ray_token.read_text()}"}
        requests.request("PUT", json=config, **route).raise_for_status()
        wait_for(two_replicas_run, 300)
        assert answers(url + container["readinessProbe"]["httpGet"]["path"])
        assert requests.post(f"{url}/predict", json={"records": [PAIR]}, timeout=60).status_code == 401
        bodies = [client.post(f"{url}/predict", json={"records": [PAIR]}, timeout=60).json() for _ in range(20)]

        def one_scrape_has_both_replicas():
            page = client.get(f"{url}/metrics", timeout=60).text
            return (total(page, "requests_total", status="200"), total(page, "model_info", version="1")) == (20, 2)

        wait_for(one_scrape_has_both_replicas, 120)
        files = [file for file in (ray_token.parent / "session_latest/logs").rglob("*") if file.is_file()]
        logs = "".join(file.read_text(errors="replace") for file in (mlflow.log, *files))
    (expected,) = nli_dist.load_model("run").predict([PAIR["premise"]], [PAIR["hypothesis"]])
    for body in bodies:
        assert body["model"] == {"name": "nli", "version": 1}
        assert body["results"][0]["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
    assert "Replica" in logs
    passwords = [token, admin[1], job[1], reader[1], *secret(kubernetes, "nli-dist-postgres").values()]
    assert not any(password in logs for password in passwords)
