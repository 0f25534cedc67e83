"""The folder and environment of a private Ray cluster, which a command starts on this machine for its own use.

Such a cluster listens only on loopback, contacts nobody, and leaves no process or file behind. This module does not
import Ray, since Ray reads some of these environment variables when it is imported.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nli_dist.environment import environment

LOOPBACK = "127.0.0.1"
START_SECONDS = 300
"""How long each of Ray's processes may take to start. An idle machine needs a few seconds."""
CORES_RESOURCE = "nli_dist_private_cores"
"""A Ray resource that only a private cluster has. It counts the real cores, which may be fewer than Ray's CPUs."""

_MARK = "NLI_DIST_CLUSTER"
_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process reads, so all of its clusters share one

# Ray's own limits are between 5 and 60 seconds. `ray_internals.py` deals with those that have no setting.
_TIME_LIMITS = {
    "RAY_gcs_rpc_server_connect_timeout_s": START_SECONDS,
    "RAY_py_gcs_connect_timeout_s": START_SECONDS,
    "RAY_gcs_server_request_timeout_seconds": START_SECONDS,
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": START_SECONDS,
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": START_SECONDS,
    "RAY_agent_register_timeout_ms": START_SECONDS * 1000,
    "RAY_worker_register_timeout_seconds": START_SECONDS,
}
_SINGLE_NODE_ENV = {
    # Workers that are started in advance would lack the job's environment, so they would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # No dashboard reads these reports, and making them interrupts a CPU worker's threads many times a second.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # No network lies between the processes, so one that is slow to answer is not lost. One that has exited refuses
    # connections, which Ray still notices as quickly.
    "RAY_health_check_timeout_ms": str(START_SECONDS * 1000),
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(START_SECONDS),
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # Nobody drains the only node, and the watcher would be one more process.
}


@dataclass(frozen=True)
class PrivateCluster:
    """The temporary folder of a private cluster. Its path also marks the cluster's processes."""

    folder: Path

    @property
    def ray_folder(self) -> Path:
        """The folder for Ray's sockets and logs. Ray opens it to all users, so it is inside the private folder."""
        return self.folder / "r"

    @property
    def daemon_environment(self) -> dict[str, str]:
        """The environment variables to set while the daemons are started."""
        return daemon_environment(self.folder / "home") | {_MARK: str(self.folder)}

    def end_processes(self) -> None:
        end_marked_processes(_MARK, str(self.folder))


@contextmanager
def prepare_private_cluster() -> Iterator[PrivateCluster]:
    """Create a private cluster's folder and set its driver's environment. Afterwards, remove all that is left of it."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN}
    with (
        # The folder is in /tmp whatever TMPDIR says, since the path of a socket must be short.
        tempfile.TemporaryDirectory(prefix="nli-ray-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        environment(loopback_environment() | _SINGLE_NODE_ENV | token),
    ):
        cluster = PrivateCluster(Path(folder))
        try:
            yield cluster
        finally:
            cluster.end_processes()


def loopback_environment() -> dict[str, str]:
    """Return the environment variables for the daemons and the driver of any cluster that lives on this machine."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "NCCL_SOCKET_IFNAME": "lo",
        # Ray lowers its workers' priority, which starves them on a busy machine.
        "RAY_worker_niceness": "0",
        # Idle workers are kept, since a new one spends seconds on its imports.
        "RAY_idle_worker_killing_time_threshold_ms": "300000",
        **{name: str(limit) for name, limit in _TIME_LIMITS.items()},
    }


def daemon_environment(home: Path) -> dict[str, str]:
    """Create a private home folder for Ray's daemons, and return the further environment variables that they need.

    A Ray head asks cloud metadata addresses who hosts it, unless its HOME holds `ray_bootstrap_config.yaml`.
    """
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Without SPT_NOENV, a worker writes its title over its environment, where `end_marked_processes` looks.
    return {"HOME": str(home), "SPT_NOENV": "1"}


def end_marked_processes(name: str, value: str) -> None:
    """Kill the processes that have `name=value` in their environment, and wait for them to end."""
    for _ in range(3):  # a daemon may start another process just before it is killed
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(name) == value:
                    process.kill()
                    marked.append(process)
        if not marked:
            return
        psutil.wait_procs(marked, timeout=1)
