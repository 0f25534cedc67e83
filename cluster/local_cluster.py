"""Start several Ray nodes on this machine, on loopback and with token auth, to try what a real cluster does.

    python cluster/local_cluster.py --nodes 2 --cpus 2
    python cluster/local_cluster.py --nodes 2 --autoscale     # a head without CPUs, and Ray's autoscaler adds the nodes

It prints an `export` line that connects another shell to the cluster, and runs until Ctrl-C.
"""

import argparse
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from nli_dist.cluster.private_cluster import (
    START_SECONDS,
    daemon_environment,
    end_marked_processes,
    loopback_environment,
)

_NODE_MARK = "NLI_DIST_NODE"
_OBJECT_STORE_BYTES = 300_000_000
_RAY_COMMAND = "from nli_dist.cluster.ray_internals import run_ray_command_on_loopback as run; run()"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LocalCluster:
    """A Ray cluster of several nodes on this machine, which runs within a `with` block.

    Every process of the cluster inherits `environment`, which may hold S3 credentials, for example. A driver connects
    by setting the variables in `client_environment`.
    """

    def __init__(self, nodes: int = 2, cpus: int = 2, environment: Mapping[str, str] | None = None) -> None:
        self._size, self._cpus = nodes, cpus
        self._folder = Path(tempfile.mkdtemp(prefix="nli-nodes-", dir="/tmp"))  # a socket's path must be short
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._port, self._dashboard_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.jobs_address = f"http://127.0.0.1:{self._dashboard_port}"
        token = self._folder / "token"
        token.write_text(secrets.token_hex(32))
        auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}
        self.client_environment = loopback_environment() | auth | {"RAY_ADDRESS": self.address}
        daemons = loopback_environment() | auth | daemon_environment(self._folder / "home")
        # The daemons have a private HOME, so the workers must be told where the user's caches are.
        caches = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")}
        programs = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self._environment = os.environ | daemons | caches | programs | dict(environment or {})
        for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN"):
            self._environment.pop(name, None)

    def __enter__(self) -> Self:
        try:
            self._start(self._head_arguments())
            for _ in range(self._size - 1):
                self.add_node()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for node in reversed(list(self._nodes)):
            self.kill_node(node)
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def nodes(self) -> list[str]:
        """The ids of the running nodes, starting with the head."""
        return list(self._nodes)

    def add_node(self, wrapper: Sequence[str] = ()) -> str:
        """Start a worker node and return its id. `wrapper` is a command, such as `unshare`, to run the node under."""
        return self._start([f"--address={self.address}"], wrapper)

    def kill_node(self, node: str) -> None:
        """End all of a node's processes at once, as a pre-emption does."""
        end_marked_processes(_NODE_MARK, node)
        self._nodes.pop(node).wait()

    def _head_arguments(self) -> list[str]:
        dashboard = ["--dashboard-host=127.0.0.1", f"--dashboard-port={self._dashboard_port}"]
        return ["--head", f"--port={self._port}", f"--temp-dir={self._folder}", "--disable-usage-stats", *dashboard]

    def _start(self, arguments: Sequence[str], wrapper: Sequence[str] = ()) -> str:
        node = uuid.uuid4().hex
        log = self._folder / f"{node}.log"
        shared = [
            f"--num-cpus={self._cpus}",
            "--node-ip-address=127.0.0.1",
            f"--object-store-memory={_OBJECT_STORE_BYTES}",
        ]
        ports = ["--min-worker-port=0", "--max-worker-port=0"]
        with log.open("wb") as output:
            process = self._nodes[node] = subprocess.Popen(
                [*wrapper, sys.executable, "-c", _RAY_COMMAND, "start", "--block", *shared, *ports, *arguments],
                env=self._environment | {_NODE_MARK: node, "PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_SECONDS
        while "Ray runtime started" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"A Ray node did not start:\n{log.read_text()}")
            time.sleep(0.2)
        return node


class AutoscalingCluster(LocalCluster):
    """A head without CPUs, to which Ray's autoscaler adds nodes. The nodes are processes, and their GPUs are not real.

    `groups` has a pair for each kind of node: the largest number of such nodes, and the resources of each.
    """

    def __init__(self, groups: Sequence[tuple[int, Mapping[str, int]]], idle_seconds: float = 60) -> None:
        from nli_dist.cluster.ray_internals import fake_node_provider  # most tests import this module, and need no Ray

        provider = fake_node_provider()
        head = provider["head_node_id"]
        variables = dict.fromkeys(["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1")
        variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head)
        super().__init__(nodes=1, cpus=0, environment=variables)
        kinds: dict[str, Any] = {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}}
        for number, (most, resources) in enumerate(groups):
            offered = {**resources, "object_store_memory": _OBJECT_STORE_BYTES}
            kinds[f"group-{number}"] = {"resources": offered, "node_config": {}, "min_workers": 0, "max_workers": most}
        switches = dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
        commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        settings = {
            "cluster_name": "local",
            "max_workers": sum(most for most, _ in groups),
            "idle_timeout_minutes": idle_seconds / 60,
            "provider": provider | switches | {"gcs_address": self.address},
            "available_node_types": kinds,
            "head_node_type": "ray.head.default",
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{name}_commands": [] for name in commands},
        }
        (self._folder / "autoscaling.yaml").write_text(json.dumps(settings))

    def _head_arguments(self) -> list[str]:
        return [*super()._head_arguments(), f"--autoscaling-config={self._folder / 'autoscaling.yaml'}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=2, help="nodes, the head included")
    parser.add_argument("--cpus", type=int, default=2, help="CPUs that each node offers")
    parser.add_argument("--autoscale", action="store_true", help="add up to that many nodes when work needs them")
    arguments = parser.parse_args()
    cluster = (
        AutoscalingCluster([(arguments.nodes, {"CPU": arguments.cpus})])
        if arguments.autoscale
        else LocalCluster(arguments.nodes, arguments.cpus)
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with cluster:
            print("export", *(f"{name}={value}" for name, value in cluster.client_environment.items()))
            print(f"# Or submit to it: nli-dist submit --to {cluster.jobs_address} train ...", flush=True)
            signal.pause()
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
