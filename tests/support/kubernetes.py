"""A real Kubernetes API server with KubeRay's CRDs and the CPU overlay. No controller or kubelet runs, so no pod does."""

import json
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from cluster.local_cluster import free_port
from tests.support.commands import wait_for
from tests.support.servers import Server, listens, tool

OVERLAYS = Path(__file__).parents[2] / "k8s" / "overlays"
NAMESPACE = "nli-dist"


@dataclass(frozen=True)
class Kubernetes:
    admin: Path
    submitter: Path

    def kubectl(self, *args, input=None, config=None):
        options = ["--kubeconfig", config or self.admin, "--cache-dir", self.admin.parent / "cache"]
        command = list(map(str, [tool("kubectl"), *options, *args]))
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=120)

    def must(self, *args, **options):
        """The output of a command that has to succeed."""
        done = self.kubectl(*args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout


def build(overlay):
    """An overlay's objects, by kind and name."""
    text = subprocess.check_output([tool("kustomize"), "build", overlay], text=True)
    return {(item["kind"], item["metadata"]["name"]): item for item in YAML(typ="safe").load_all(text)}


def write_kubeconfig(path, port, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(path.parent / "certs/apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(config))


@pytest.fixture(scope="session")
def kubernetes(shared, tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    port, etcd_port = free_port(), free_port()
    subprocess.run([tool("openssl"), "genrsa", "-out", "sa.key", "2048"], cwd=folder, check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    cluster = Kubernetes(folder / "admin.json", folder / "submitter.json")
    write_kubeconfig(cluster.admin, port, token)
    etcd = [
        tool("etcd"),
        "--data-dir=etcd",
        f"--listen-client-urls=http://127.0.0.1:{etcd_port}",
        f"--advertise-client-urls=http://127.0.0.1:{etcd_port}",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    ]
    api_server = [
        tool("kube-apiserver"),
        f"--etcd-servers=http://127.0.0.1:{etcd_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--cert-dir=certs",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--service-account-key-file=sa.key",
        "--service-account-signing-key-file=sa.key",
        f"--service-account-issuer=https://127.0.0.1:{port}",
    ]

    def ready():
        return listens(port) and cluster.kubectl("get", "--raw", "/readyz").returncode == 0

    with Server(etcd, folder, lambda: listens(etcd_port)), Server(api_server, folder, ready):
        cluster.must("apply", "--server-side", "-f", shared / "kuberay")
        # Not `kubectl wait`, which fails on a CRD that has no conditions yet.
        wait_for(lambda: cluster.kubectl("get", "rayjobs,rayclusters,rayservices").returncode == 0, 60, "the CRDs")
        cluster.must("apply", "--server-side", "-k", OVERLAYS / "cpu")
        cluster.must("create", "serviceaccount", "default")  # a controller would, and no pod is admitted without it
        submitter = cluster.must("create", "token", "nli-dist-submitter", "--duration=12h").strip()
        write_kubeconfig(cluster.submitter, port, submitter)
        yield cluster
