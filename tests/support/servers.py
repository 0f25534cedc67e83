"""Real servers, on loopback. `make servers` installs their programs in `.tools`."""

import base64
import hmac
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from cluster.local_cluster import LocalCluster, free_port
from nli_dist.cluster.private_cluster import end_marked_processes
from tests.support.commands import wait_for
from tests.support.proxy import FaultyProxy, GoogleProxy

TOOLS = Path(__file__).parents[2] / ".tools"
BIN = Path(sys.executable).parent
S3_SECRET = "s3-secret-" + uuid.uuid4().hex
AZURE_KEY = base64.b64encode(uuid.uuid4().bytes).decode()
ENDPOINT_VARIABLES = {"s3": "AWS_ENDPOINT_URL", "gs": "GOOGLE_BASE_URL", "az": "AZURE_STORAGE_ENDPOINT"}


def tool(name, folder=TOOLS):
    if not (folder / "bin" / name).exists():
        pytest.skip(f"needs {name}: run `make servers`")
    return str(folder / "bin" / name)


def answers(url):
    with suppress(OSError):
        return urllib.request.urlopen(url, timeout=5).status == 200


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, command, folder, ready, env=None, **options):
        self._command, self._folder, self._ready, self._options = list(map(str, command)), folder, ready, options
        self._mark = uuid.uuid4().hex
        self._env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
        self.log = folder / f"{Path(self._command[0]).name}.log"

    def start(self, wait=True):
        with self.log.open("ab") as log:
            env = self._env | {"NLI_DIST_TEST_SERVER": self._mark, "SPT_NOENV": "1"}
            self._process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        if wait:
            self.wait()
        return self

    def wait(self):
        def ready():
            assert self._process.poll() is None, self.log.read_text()[-4000:]
            return self._ready()

        wait_for(ready, what=self._command[0])

    def stop(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, 9)
        end_marked_processes("NLI_DIST_TEST_SERVER", self._mark)
        self._process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    __exit__ = stop


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    """Start an S3 server with the bucket `nli`, and return the environment variables that reach it.

    Its bucket `public` needs no login.
    """
    import boto3

    folder = tmp_path_factory.mktemp("s3")
    (folder / "data").mkdir()
    identity = {
        "name": "t",
        "credentials": [{"accessKey": "tester", "secretKey": S3_SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    anyone = {"name": "anonymous", "actions": ["Read:public", "Write:public", "List:public"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, anyone]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [
        tool("weed"),
        "server",
        "-dir=data",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
    ]
    command += ["-master.volumeSizeLimitMB=128", "-volume.max=64", "-s3", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with Server(command, folder, lambda: listens(ports["s3.port"])):
        client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id="tester",
            aws_secret_access_key=S3_SECRET,
            region_name="us-east-1",
        )
        client.create_bucket(Bucket="nli")
        client.create_bucket(Bucket="public")
        client.put_object(Bucket="nli", Key="ready", Body=b"yes")
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
            "AWS_REGION": "us-east-1",
        }


@pytest.fixture
def s3(s3_environment, monkeypatch):
    """An empty S3 folder that this process can reach."""
    from nli_dist.io.storage import Location

    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return Location(f"s3://nli/{uuid.uuid4().hex[:8]}")


def azure_sas(permissions, whole_account=False):
    """Return a shared access signature for the container of `azure_environment`, or for its account."""
    fields = {"sp": permissions, "se": "2100-01-01T00:00:00Z", "sv": "2020-12-06"}
    if whole_account:
        fields |= {"ss": "b", "srt": "c"}
        signed = "tester\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n\n".format(**fields)
    else:
        fields |= {"sr": "c"}
        signed = "{sp}\n\n{se}\n/blob/tester/nli\n\n\n\n{sv}\n{sr}".format(**fields) + "\n" * 7
    signature = hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), "sha256")
    return urllib.parse.urlencode(fields | {"sig": base64.b64encode(signature)})


@pytest.fixture(scope="session")
def azure_environment(tmp_path_factory):
    """Start Azurite with the container `nli`, and return the environment variables that reach it."""
    port, programs = free_port(), TOOLS / "azurite"
    command = [tool("node", programs), tool("azurite-blob", programs), "--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--silent"]
    accounts, endpoint = {"AZURITE_ACCOUNTS": f"tester:{AZURE_KEY}"}, f"http://127.0.0.1:{port}/tester"
    with Server(command, tmp_path_factory.mktemp("azure"), lambda: listens(port), accounts):
        create = urllib.request.Request(f"{endpoint}/nli?restype=container&{azure_sas('cw', True)}", method="PUT")
        urllib.request.urlopen(create).close()
        yield {
            "AZURE_STORAGE_ENDPOINT": endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": "tester",
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
        }


@pytest.fixture(scope="session")
def google_environment(s3_environment):
    """Return the environment variables that reach a stand-in for Google Cloud Storage, with the bucket `public`."""
    with GoogleProxy(s3_environment["AWS_ENDPOINT_URL"], delay=0) as google:
        yield {"GOOGLE_BASE_URL": google.url, "GOOGLE_BEARER_TOKEN": "tester"}


@pytest.fixture(params=["s3", "gs", "az"])
def store(request, monkeypatch):
    """An empty folder in each of the three stores."""
    from nli_dist.io.storage import Location

    server, bucket = {"s3": ("s3", "nli"), "gs": ("google", "public"), "az": ("azure", "nli")}[request.param]
    for name, value in request.getfixturevalue(f"{server}_environment").items():
        monkeypatch.setenv(name, value)
    return Location(f"{request.param}://{bucket}/{uuid.uuid4().hex[:8]}")


@pytest.fixture
def store_proxy(store, monkeypatch):
    """A `FaultyProxy`, without delay, through which this process reaches `store`."""
    with FaultyProxy(os.environ[ENDPOINT_VARIABLES[store.scheme]], delay=0) as proxy:
        monkeypatch.setenv(ENDPOINT_VARIABLES[store.scheme], proxy.url)
        yield proxy


@pytest.fixture(scope="session")
def postgres():
    """Start PostgreSQL, and return a function that creates a database and returns its URI.

    PostgreSQL refuses to run as root. It then runs as `nobody`, from a copy of its programs that this user can read.
    """
    tool("postgres")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, programs, user = Path(name), TOOLS / "bin", {}
        if os.geteuid() == 0:
            same_disk = folder.stat().st_dev == TOOLS.stat().st_dev
            (folder / "tools").mkdir()
            needed = [TOOLS / part for part in ("bin", "lib", "share")]
            subprocess.run(["cp", "-al" if same_disk else "-a", *needed, folder / "tools"], check=True)
            shutil.chown(folder, "nobody")
            programs, user = folder / "tools" / "bin", {"user": "nobody"}
        port = free_port()
        subprocess.run(
            [programs / "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync"],
            cwd=folder,
            check=True,
            capture_output=True,
            **user,
        )
        command = [programs / "postgres", "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", "", "-F"]
        address = ["-h", "127.0.0.1", "-p", str(port), "-U", "tester"]

        def new_database():
            database = f"db{uuid.uuid4().hex[:8]}"
            subprocess.run([tool("createdb"), *address, database], check=True)
            return f"postgresql+psycopg2://tester@127.0.0.1:{port}/{database}"

        with Server(
            command, folder, lambda: subprocess.run([tool("pg_isready"), "-q", *address]).returncode == 0, **user
        ):
            yield new_database


@pytest.fixture(scope="session")
def mlflow_server(postgres, tmp_path_factory):
    """`mlflow server` on PostgreSQL. Its address is `.uri`."""
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [
        BIN / "mlflow",
        "server",
        "--backend-store-uri",
        postgres(),
        "--artifacts-destination",
        folder / "artifacts",
    ]
    command += ["--host", "127.0.0.1", "--port", port, "--workers", "1", "--allowed-hosts", f"127.0.0.1:{port}"]
    uri = f"http://127.0.0.1:{port}"
    with Server(
        command, folder, lambda: answers(f"{uri}/health"), {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    ) as server:
        server.uri = uri
        yield server


@pytest.fixture(scope="module")
def two_nodes(s3_environment):
    """Two Ray nodes of 2 CPUs, with token auth, that can log in to the S3 server."""
    with LocalCluster(nodes=2, cpus=2, environment=s3_environment) as cluster:
        yield cluster
