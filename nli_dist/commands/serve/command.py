"""Run the server on a private Ray cluster on this machine, until the process is stopped."""

import ipaddress
import logging
import math
import socket
import time
from contextlib import suppress
from typing import Any

import torch

from nli_dist.cluster.connection import connect, local_cores
from nli_dist.cluster.private_cluster import LOOPBACK
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError, first_line, refuse_secret
from nli_dist.models.devices import loading_on_cpu
from nli_dist.serving.settings import ServerSettings
from nli_dist.serving.versions import ModelSource

logger = logging.getLogger("nli_dist")

_NOTICE_SECONDS = 2
_ROUTER_THREAD = "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP"
_RAY_ENV = {
    # The token and MLflow's login are in this process's environment, which only a private cluster inherits.
    "RAY_ADDRESS": "local",
    # The model runs in threads of its own, so Serve's extra threads would only add to the time of each request.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    _ROUTER_THREAD: "0",
    # Serve's proxy takes longer over a request than a small model does, so the replicas listen themselves.
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "1",
    "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "0",  # No load balancer must be told that they stop.
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
}


def run_server(settings: ServerSettings, host: str, port: int, replicas: int) -> None:
    """Check the address and the model, start Ray Serve, and print what the replicas say about versions."""
    address = _free_address(host, port)
    is_open = settings.allow_anonymous or ipaddress.ip_address(address).is_loopback
    settings = settings.model_copy(update={"allow_anonymous": is_open, **_share_of_machine(settings, replicas)})
    settings.token()
    refuse_secret("MODEL", settings.model, "set them in the environment")
    source = ModelSource(settings.model_copy(update={"precision": None}) if settings.gpus else settings)
    with loading_on_cpu():
        first = str(source.load(source.wanted()))
    with environment(_RAY_ENV), connect(None, workers=replicas * settings.cpus):
        with environment({_ROUTER_THREAD: "1"}):  # This process has no event loop, so its router needs a thread.
            from ray import serve
        logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
        try:
            handle = _deploy(settings, address, port, replicas)
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            following = f" It follows the alias '{source.alias}'." if source.alias else ""
            logger.info("Serving %s at %s.%s %s/docs describes the routes.", first, url, following, url)
            _print_notices(handle)
        finally:
            with suppress(Exception):
                serve.delete("default")  # This waits for the requests in progress, which `serve.shutdown` does not.


def _share_of_machine(settings: ServerSettings, replicas: int) -> dict[str, float]:
    """Return the `cpus` and the `gpus` of each replica. `OMP_NUM_THREADS` limits its cores, as for other commands."""
    gpus = 0 if settings.precision == "int8" else torch.cuda.device_count()
    cpus = min(max(local_cores() // replicas, 1), torch.get_num_threads())
    return {"cpus": cpus, "gpus": 1 / math.ceil(replicas / gpus) if gpus else 0}


def _free_address(host: str, port: int) -> str:
    """Return the host's IP address, if the port is free there. Ray would share a port with another server unnoticed."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        cause = first_line(error).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on port {port} of {host!r}: {cause}. Choose another --host or --port."
        ) from None
    return str(address[0])


def _deploy(settings: ServerSettings, address: str, port: int, replicas: int) -> Any:
    from ray import serve

    from nli_dist.serving.deployment import application

    try:
        # Serve starts its proxy in any case. It gets a spare port on loopback.
        serve.start(http_options={"host": LOOPBACK, "port": 0}, logging_config={"enable_access_log": False})
        options: dict[str, Any] = {"address": (address, port), "num_replicas": replicas}
        return serve.run(application(settings, several_replicas=replicas > 1, **options))
    except Exception as error:  # Ray raises many kinds. A replica's error is on the last line, after its traceback.
        raise RunError(
            f"The server did not start: {first_line(Exception(str(error).strip().splitlines()[-1]))}"
        ) from None


def _print_notices(handle: Any) -> None:
    """Print the replicas' messages for as long as the cluster lives. Ray Serve replaces a replica that has died."""
    from ray.exceptions import RayError
    from ray.serve.exceptions import BackPressureError, RayServeException

    while True:
        time.sleep(_NOTICE_SECONDS)
        try:
            for level, message in handle.take_notices.remote().result(timeout_s=60):
                logger.log(level, "%s", message)
        except BackPressureError:
            continue
        except (RayError, RayServeException, TimeoutError) as error:
            logger.warning("A replica did not answer: %s", first_line(error))
            if not _is_running():
                raise RunError("The server has stopped, and Ray could not start it again.") from None


def _is_running() -> bool:
    from ray import serve

    with suppress(Exception):
        return any(each.status != "DEPLOY_FAILED" for each in serve.status().applications.values())
    return False
