"""The server as a Ray Serve application. A RayService or `serve deploy` names `nli_dist.serving.deployment:build`."""

import asyncio
import gc
import logging
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from ray import serve

from nli_dist.cluster.connection import CPU_WORKER_ENV, NO_GPU_ENV
from nli_dist.serving.metrics import REPORT_SECONDS, Metrics, MetricsStore
from nli_dist.serving.settings import ServerSettings

_REPLICA_ENV = CPU_WORKER_ENV | {
    # An idle thread spins only between two operations. For longer, it would take its core from the other lanes.
    "OMP_WAIT_POLICY": "PASSIVE",
    "GOMP_SPINCOUNT": "30000",
    "TOKENIZERS_PARALLELISM": "false",  # In the tokenizer's one pool, a short text would wait behind a long one.
}
_SWITCH_SECONDS = 0.0005
"""How long a thread may keep Python's lock. A short request needs it back after each of hundreds of torch's operations."""
_STORE_SECONDS = 2


def build(settings: ServerSettings) -> Any:
    """Return the application. Ray Serve's config sets the number of replicas of the deployment `Replica`."""
    return application(settings, several_replicas=True)


def application(
    settings: ServerSettings, *, several_replicas: bool, address: tuple[str, int] | None = None, **options: Any
) -> Any:
    """Return the application, with Ray Serve's `options` for its replicas. One replica needs no store of metrics.

    With `address`, the replicas listen there themselves, and requests do not pass through Serve's proxy.
    """
    settings.token()
    quiet = {"logging_config": {"enable_access_log": False}}
    store = serve.deployment(MetricsStore).options(ray_actor_options={"num_cpus": 0}, **quiet)
    # A replica refuses requests itself, which it can count. Ray's limits are higher, and matter only if it hangs.
    limits = {"max_ongoing_requests": 2 * settings.max_queue + 16, "max_queued_requests": 2 * settings.max_queue + 16}
    variables = _REPLICA_ENV | {"OMP_NUM_THREADS": str(settings.cpus)} | ({} if settings.gpus else NO_GPU_ENV)
    actor = {"num_cpus": settings.cpus, "num_gpus": settings.gpus, "runtime_env": {"env_vars": variables}}
    replica = serve.deployment(serve.ingress()(Replica)).options(ray_actor_options=actor, **limits, **quiet, **options)
    return replica.bind(settings, store.bind() if several_replicas else None, address)


class _Notices(logging.Handler):
    """Keeps the latest messages about versions, and writes them to the replica's log."""

    def __init__(self) -> None:
        super().__init__()
        self.kept = deque[tuple[int, str]](maxlen=100)

    def emit(self, record: logging.LogRecord) -> None:
        self.kept.append((record.levelno, record.getMessage()))
        logging.getLogger("ray.serve").log(record.levelno, "%s", record.getMessage())


class Replica:
    """One copy of the server, in a process of its own. Each replica loads the model and follows the alias by itself."""

    async def __init__(self, settings: ServerSettings, store: Any, address: tuple[str, int] | None) -> None:  # type: ignore[misc]
        # These import torch and Ray Data, which Serve's other processes do not need.
        from nli_dist.cluster.ray_internals import keep_replica_on_loopback, listen_in_replica
        from nli_dist.serving.api import create_app
        from nli_dist.serving.versions import Follower, ModelSource

        keep_replica_on_loopback()
        if address:
            listen_in_replica(*address)
        sys.setswitchinterval(_SWITCH_SECONDS)
        logger, self._notices = logging.getLogger("nli_dist.serving"), _Notices()
        logger.handlers, logger.propagate = [self._notices], False
        logger.setLevel(logging.INFO)
        gc.freeze()  # A collection then skips the millions of objects that were imported, and pauses no request.
        self._name, self._metrics, self._store = serve.get_replica_context().replica_tag, Metrics(), store
        follower = await asyncio.to_thread(Follower, ModelSource(settings), self._metrics)
        threading.Thread(target=follower.follow, daemon=True).start()
        self._app = create_app(settings, follower, self._metrics, self._metrics_page)
        self._reporting = asyncio.create_task(self._report_metrics()) if store else None

    def __serve_build_asgi_app__(self) -> Any:
        return self._app

    async def take_notices(self) -> list[tuple[int, str]]:
        """Return the level and the text of each message since the last call, for `nli-dist serve` to print."""
        return [self._notices.kept.popleft() for _ in range(len(self._notices.kept))]

    async def _report_metrics(self) -> None:
        while True:
            with suppress(Exception):  # The store may be restarting. It gets everything with the next report.
                await asyncio.wait_for(self._store.put.remote(self._name, self._metrics.snapshot()), _STORE_SECONDS)
            await asyncio.sleep(REPORT_SECONDS)

    async def _metrics_page(self) -> bytes:
        """Return the metrics of all replicas, or only this one's if there is no store or it does not answer."""
        own = self._name, self._metrics.snapshot()
        if self._store:
            with suppress(Exception):
                return await asyncio.wait_for(self._store.page.remote(*own), _STORE_SECONDS)
        return MetricsStore().page(*own)
