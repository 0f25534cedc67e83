"""The deployment of `docs/deployment.md` on hosts. Commands and settings come from the manifests in `k8s/base`."""

import itertools
import json
import secrets
import time

from ruamel.yaml import YAML

from tests.hosts.image import ROOT
from tests.support.servers import TOOLS

HEAD, MLFLOW, S3 = "nli-dist-head-svc", "mlflow.nli-dist.svc", "s3.example.test"
SERVICES = {MLFLOW: 2, "postgres.nli-dist.svc": 2, S3: 2, HEAD: 3}
DASHBOARD, BUCKET = f"http://{HEAD}:8265", "team"

# The hosts share a few cores, on which Ray's usual priorities and time limits would starve its workers.
_CROWDED = {
    "OMP_NUM_THREADS": "1",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_idle_worker_killing_time_threshold_ms": "300000",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
}
_RAY_STARTS = 3


def until(condition, what, process=None, seconds=400):
    """Wait for a condition, and return its value. Fail at once if `process`, which should bring it about, has ended."""
    deadline = time.monotonic() + seconds
    while True:
        code = process.poll() if process else None
        if value := condition():
            return value
        assert code is None, f"The program that writes {process.log.name} exited with {code} before {what}."
        assert time.monotonic() < deadline, f"{seconds} seconds passed before {what}."
        time.sleep(0.5)


def _manifest(file, kind):
    return next(each for each in YAML(typ="safe").load_all(ROOT / "k8s/base" / file) if each["kind"] == kind)


def _variables(container):
    return {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}


class Deployment:
    def __init__(self, network):
        self.network, self.workers = network, []
        self._secrets = {name: secrets.token_hex(16) for name in ("s3", "ray", "postgres", "admin", "job", "serving")}
        self._s3 = {
            "AWS_ACCESS_KEY_ID": "team",
            "AWS_SECRET_ACCESS_KEY": self._secrets["s3"],
            "AWS_ENDPOINT_URL": f"http://{S3}:8333",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        ray = {"RAY_AUTH_TOKEN": self._secrets["ray"], "RAY_ADDRESS": f"{HEAD}:6379"}
        self._of_jobs, self.serving_token = self._s3 | self._login("job") | ray, secrets.token_hex(16)
        self._serials = itertools.count(1)

    def start(self):
        """Start the services, a head without workers, and the user's laptop."""
        self._start_services()
        self.start_head()
        user = self._s3 | self._login("admin") | {"RAY_AUTH_TOKEN": self._secrets["ray"], "OMP_NUM_THREADS": "1"}
        self.laptop = self.network.add("laptop", user)

    def _login(self, user):
        login = {"MLFLOW_TRACKING_USERNAME": user, "MLFLOW_TRACKING_PASSWORD": self._secrets[user]}
        return login | {"MLFLOW_TRACKING_URI": f"http://{MLFLOW}:5000"}

    def _start_services(self):
        """Start S3, PostgreSQL, and MLflow with its logins, on one host."""
        generators = _manifest("kustomization.yaml", "Kustomization")["configMapGenerator"]
        literals = next(each["literals"] for each in generators if each["name"] == "mlflow-settings")
        settings = dict(literal.split("=", 1) for literal in literals) | {
            "MLFLOW_ARTIFACTS_DESTINATION": f"s3://{BUCKET}/mlflow",
            "MLFLOW_WORKERS": "1",
            "MLFLOW_AUTH_ADMIN_PASSWORD": self._secrets["admin"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
            "PGPASSWORD": self._secrets["postgres"],
        }
        for user in ("job", "serving"):
            settings |= {f"{user.upper()}_USERNAME": user, f"{user.upper()}_PASSWORD": self._secrets[user]}
        tools = TOOLS.resolve()  # conda's programs work only at the path where they were installed.
        volumes = {str(tools): str(tools), "/etc/mlflow": str(ROOT / "k8s/base/mlflow")}
        host = self.services = self.network.add("services", self._s3 | settings, SERVICES[S3], volumes)

        key = {"accessKey": self._s3["AWS_ACCESS_KEY_ID"], "secretKey": self._secrets["s3"]}
        identity = {"name": "team", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        host.path("s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = f"-dir=/tmp -ip={host.address} -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=128"
        flags += " -volume.max=64 -s3 -s3.port.iceberg=0 -s3.config=s3.json"
        s3 = host.start("s3", tools / "bin/weed", "server", *flags.split())

        host.path("password").write_text(self._secrets["postgres"])
        host.run(tools / "bin/initdb", "-D", "data", "-U", settings["PGUSER"], "--pwfile=password", "--no-sync")
        host.path("data/pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        postgres = host.start("postgres", tools / "bin/postgres", "-D", "data", "-h", host.address, "-k", "", "-F")
        until(lambda: host.attempt(tools / "bin/createdb").returncode == 0, "PostgreSQL was up", postgres)

        pod = _manifest("mlflow.yaml", "Deployment")["spec"]["template"]["spec"]
        for container in pod["initContainers"]:
            host.run("env", f"--chdir={container['workingDir']}", *container["command"])
        mlflow = host.start("mlflow", *pod["containers"][0]["command"])
        until(lambda: host.get(f"http://{S3}:8333/status") is not None, "S3 was up", s3)
        host.run("python", "-c", f"import boto3; boto3.client('s3').create_bucket(Bucket='{BUCKET}')")
        until(lambda: host.get(f"http://{MLFLOW}:5000/health"), "MLflow was up", mlflow)

    def read(self, key):
        """Return the text of a file in the bucket, or None. SeaweedFS's own port serves it without a slow S3 client."""
        return self.services.get(f"http://{S3}:8888/buckets/{BUCKET}/{key}")

    def start_head(self):
        group = _manifest("ray.yaml", "RayCluster")["spec"]["headGroupSpec"]
        self.head = self._start_node(
            "head", group, ["--head", "--dashboard-host=0.0.0.0"], self._of_jobs, SERVICES[HEAD]
        )

    def start_workers(self, count):
        """Start blank workers until there are `count`. Each has one CPU, so a run's workers are on different hosts."""
        group = _manifest("ray.yaml", "RayCluster")["spec"]["workerGroupSpecs"][0]
        self.workers = [host for host in self.workers if host.is_up]
        while len(self.workers) < count:
            self.workers.append(
                self._start_node("worker", group, [f"--address={HEAD}:6379", "--num-cpus=1"], self._of_jobs)
            )

    def _start_node(self, role, group, flags, own_variables, number=None):
        """Start a host with `ray start`, as KubeRay does, and wait until its Ray is healthy. Its `ray` is that process."""
        container = group["template"]["spec"]["containers"][0]
        variables = _variables(container) | own_variables | _CROWDED | {"RAY_AUTH_MODE": "token"}
        host = self.network.add(f"{role}{next(self._serials)}", variables, number)
        probe = container["livenessProbe"]["httpGet"]
        options = {"node-ip-address": host.address, "memory": 12 * 2**30, "dashboard-agent-listen-port": probe["port"]}
        flags = [*flags, *(f"--{name}={value}" for name, value in (options | group["rayStartParams"]).items())]

        def has_settled():
            return host.ray.poll() is not None or host.get(f"http://{host.address}:{probe['port']}{probe['path']}")

        for attempt in range(_RAY_STARTS):  # On a busy machine, a raylet may give up. Kubernetes would restart it too.
            host.ray = host.start(f"ray-start{attempt + 1}", "ray", "start", "--block", *flags)
            until(has_settled, f"{host.name} was ready")
            if host.ray.poll() is None:
                return host
        raise AssertionError(f"`ray start` on {host.name} exited {_RAY_STARTS} times.")

    def start_serving(self):
        """Start the RayService's head and two workers, which have no key to the bucket, and return the workers' URLs."""
        service = _manifest("serving.yaml", "RayService")["spec"]
        cluster, urls = service["rayClusterConfig"], []
        own = self._login("serving") | {
            "NLI_DIST_SERVE_TOKEN": self.serving_token,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        head = self._start_node("front", cluster["headGroupSpec"], ["--head", "--dashboard-host=0.0.0.0"], own)
        (group,) = cluster["workerGroupSpecs"]
        for _ in range(group["replicas"]):
            worker = self._start_node("replica", group, [f"--address={head.address}:6379"], own)
            urls.append(f"http://{worker.address}:8000")
        head.path("serve.yaml").write_text(service["serveConfigV2"])
        head.run("serve", "deploy", "serve.yaml", f"--address=http://{head.address}:8265")
        probe = group["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
        until(lambda: all(head.get(url + probe) and head.get(f"{url}/health") for url in urls), "it served", head.ray)
        return urls
