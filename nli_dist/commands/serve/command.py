"""Run the server on a private Ray cluster on this machine, until the process is stopped."""

import ipaddress
import logging
import os
import socket
import time
from contextlib import suppress
from typing import Any

import torch

from nli_dist.cluster.connection import connect, local_cores
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError, first_line, refuse_secret
from nli_dist.models.devices import loading_on_cpu
from nli_dist.serving.settings import ServerSettings
from nli_dist.serving.versions import ModelSource

logger = logging.getLogger("nli_dist")

_NOTICE_SECONDS = 2
_RAY_ENV = {
    # The token and MLflow's login are in this process's environment, which only a private cluster inherits.
    "RAY_ADDRESS": "local",
    # The model runs in threads of its own, so Serve's extra threads would only add to the time of each request.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
}


def run_server(settings: ServerSettings, host: str, port: int, replicas: int) -> None:
    """Check the address and the model, start Ray Serve, and print what the replicas say about versions."""
    address = _free_address(host, port)
    if ipaddress.ip_address(address).is_loopback:
        settings = settings.model_copy(update={"allow_anonymous": True})
    settings.token()
    refuse_secret("MODEL", settings.model, "set them in the environment")
    source = ModelSource(settings)
    with loading_on_cpu():
        first = str(source.load(source.wanted()))
    with environment(_RAY_ENV), connect(None):
        from ray import serve

        try:
            handle = _deploy(settings, address, port, replicas)
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            following = f" It follows the alias '{source.alias}'." if source.alias else ""
            logger.info("Serving %s at %s.%s %s/docs describes the routes.", first, url, following, url)
            _print_notices(handle)
        finally:
            with suppress(Exception):
                serve.shutdown()  # This waits for the requests in progress.


def _free_address(host: str, port: int) -> str:
    """Return the host's IP address, if the port is free there. Ray would share a port with another server unnoticed."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and (error.errno or 0) > 0 else first_line(error)
        raise InputError(
            f"Cannot listen on port {port} of {host!r}: {cause}. Choose another --host or --port."
        ) from None
    return str(address[0])


def _deploy(settings: ServerSettings, address: str, port: int, replicas: int) -> Any:
    from ray import serve

    from nli_dist.serving.deployment import REPLICA_ENV, application

    gpus = 0 if settings.precision == "int8" else torch.cuda.device_count()
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(local_cores() // replicas, 1))
    actor = {
        "num_cpus": 0,
        "num_gpus": 1 / -(-replicas // gpus) if gpus else 0,
        "runtime_env": {"env_vars": REPLICA_ENV | {"OMP_NUM_THREADS": threads}},
    }
    try:
        serve.start(http_options={"host": address, "port": port}, logging_config={"enable_access_log": False})
        return serve.run(
            application(settings, several_replicas=replicas > 1, num_replicas=replicas, ray_actor_options=actor)
        )
    except Exception as error:  # Ray raises many kinds. A replica's error is on the last line, after its traceback.
        raise RunError(
            f"The server did not start: {first_line(Exception(str(error).strip().splitlines()[-1]))}"
        ) from None


def _print_notices(handle: Any) -> None:
    """Print the replicas' messages for as long as the cluster lives. Ray Serve replaces a replica that has died."""
    from ray import serve

    while True:
        time.sleep(_NOTICE_SECONDS)
        try:
            for level, message in handle.take_notices.remote().result(timeout_s=60):
                logger.log(level, "%s", message)
        except Exception:
            if all(each.status != "DEPLOY_FAILED" for each in serve.status().applications.values()):
                continue
            raise RunError("The server has stopped, because its replicas could not be started again.") from None
