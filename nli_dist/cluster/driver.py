"""Make this process a Ray driver, either of a new private cluster or of an existing cluster."""

import json
import logging
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import ray
import ray.data
import ray.train  # these two set up their logging when they are imported, which must come before `_init` replaces it

import nli_dist
from nli_dist.cluster.private_cluster import CORES_RESOURCE, PrivateCluster
from nli_dist.cluster.ray_internals import patient_loopback_node
from nli_dist.cluster.ray_log import RayLog
from nli_dist.environment import environment
from nli_dist.errors import RunError, first_line
from nli_dist.io.storage_settings import storage_environment

_OBJECT_STORE_BYTES = 500_000_000
_START_ATTEMPTS = 3


def start(cluster: PrivateCluster, log: RayLog, cores: int, workers: int) -> None:
    """Start the private cluster and connect to it. It has a CPU for each of `workers`, even if there are fewer cores.

    A failed start is tried again, unless it ran out of time. The daemons' logs of each failure are copied to `log`.
    """
    users_home = str(Path.home())
    for attempt in range(1, _START_ATTEMPTS + 1):
        try:
            with environment(cluster.daemon_environment), patient_loopback_node():
                _init(
                    log,
                    address="local",
                    num_cpus=max(cores, workers),
                    resources={CORES_RESOURCE: cores},
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    runtime_env={"env_vars": {"HOME": users_home}},
                    _temp_dir=str(cluster.ray_folder),
                )
            return
        except Exception as error:  # Ray raises many kinds, a bare Exception among them
            log.write(f"Attempt {attempt} to start Ray failed.\n{traceback.format_exc()}")
            crash = log.append_daemon_logs(cluster.ray_folder / "session_latest" / "logs")
            ray.shutdown()
            cluster.end_processes()
            shutil.rmtree(cluster.ray_folder, ignore_errors=True)
            if attempt == _START_ATTEMPTS or isinstance(error, TimeoutError):
                raise RunError(f"Ray did not start. {first_line(error)} {crash}".strip()) from None


def join(address: str, log: RayLog, variables: dict[str, str]) -> None:
    """Connect to the cluster at `address`. Its workers get this package, and `variables` in their environment."""
    # The workers are told where storage is, but never how to log in, since Ray writes a job's environment to its logs.
    variables = variables | storage_environment()
    if "AWS_EC2_METADATA_DISABLED" in os.environ:
        variables["AWS_EC2_METADATA_DISABLED"] = os.environ["AWS_EC2_METADATA_DISABLED"]
    submitted = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env")
    runtime_env: dict[str, Any]
    if submitted is None:
        runtime_env = {"env_vars": variables, "py_modules": [nli_dist]}
    else:  # a submitted job has a runtime environment already, and Ray refuses to set any part of it twice
        runtime_env = {"env_vars": {k: v for k, v in variables.items() if k not in submitted.get("env_vars", {})}}
    try:
        _init(log, address=address, runtime_env=runtime_env)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise RunError(f"Cannot connect to the Ray cluster at RAY_ADDRESS={address}: {first_line(error)}") from None


def disconnect() -> None:
    ray.shutdown()


def _init(log: RayLog, **options: Any) -> None:
    """Call `ray.init` with Ray's logging sent to `log`, and keep this program's handlers of SIGTERM and exceptions."""
    handler = logging.StreamHandler(log)
    handler.setLevel(logging.INFO)
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
    on_sigterm, excepthook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        # Ray prints the workers' output to `sys.stdout`, so that is wanted only if it leads to the log.
        ray.init(configure_logging=False, log_to_driver=sys.stdout is log, **options)
    finally:
        sys.excepthook = excepthook
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
