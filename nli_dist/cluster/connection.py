"""Connecting to Ray: the cluster in `RAY_ADDRESS`, or a private one on loopback that leaves nothing behind."""

import json
import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import psutil

import nli_dist
from nli_dist.addresses import redact_library_text
from nli_dist.cluster.fork_server import fork_server
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError, first_line, refuse_secret
from nli_dist.io.storage import Location, fallback_region, s3_endpoints

EMBEDDED_RESOURCE = "nli_dist_embedded"
_OBJECT_STORE_BYTES = 500_000_000
_CLUSTER_MARK = "NLI_DIST_CLUSTER"
_NOISE = "State API may be temporarily unavailable"  # Ray Train says so every second where there is no dashboard

# Ray reads these when it is imported, in the driver and in each worker.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a pre-empted worker is a lost worker: see launch.py
}
# A private cluster has no dashboard to read these reports, and workers started ahead would lack the job's environment.
# Each process wakes a hundred times a second, and every waking holds up all of a CPU worker's threads.
_LEAN = {
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_register_timeout_seconds": "180",  # the first may wait for the fork server's imports
}
CPU_WORKER_ENV = {
    # By default glibc hands large blocks back to the kernel, and each step would fault its tensors' pages in anew.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    # Small freed blocks that glibc holds apart keep their large neighbours from merging, so the heap would grow with
    # each new batch shape. `hugetlb=1` asks for transparent huge pages.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1",
    # oneDNN and torch each keep 1,024 kernels, which split the heap in the same way. A later step seldom reuses one.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32",
    "LRU_CACHE_CAPACITY": "32",
}
NO_GPU_ENV = {"CUDA_VISIBLE_DEVICES": ""}
"""For a task or actor that reserves no GPU. Ray lets it see all of its node's, which training workers may hold."""
# With S3's endpoint, this says where storage is, but never how to log in: Ray writes a job's environment to its logs.
_FORWARDED = ("AWS_EC2_METADATA_DISABLED",)


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_private() -> bool:
    """Whether work stays on this machine: the cluster that is open, or that `connect` would open, is a private one."""
    if is_connected():
        return EMBEDDED_RESOURCE in sys.modules["ray"].cluster_resources()
    return (os.environ.get("RAY_ADDRESS") or "local") == "local"


@contextmanager
def connect(log: Location | None, workers: int = 0) -> Iterator[None]:
    """Be connected to Ray for the length of the block, with its output in `log`.

    Without a log, Ray's output is dropped, and `sys.stdout` and `sys.stderr` are left alone.
    A connection that is already open is used and left open. To train, say how many CPU `workers` a private cluster
    needs room for.
    """
    if is_connected():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with (
        _output_to(log) as stream,
        environment(_QUIET),
        _embedded(stream, workers) if address == "local" else _remote(stream, address),
    ):
        yield


@contextmanager
def head_start() -> Iterator[None]:
    """Begin the workers' imports now, for a private cluster that `connect` opens within the block. Ray is not started."""
    if is_connected() or not is_private():
        yield
        return
    with _prepared(trains=True) as site:
        token = _ready_site.set(site)
        try:
            yield
        finally:
            _ready_site.reset(token)


def private_environment(home: Path) -> dict[str, str]:
    """The environment of Ray daemons that stay on loopback and contact nobody.

    A Ray head asks cloud metadata addresses who hosts it, unless its HOME holds `ray_bootstrap_config.yaml`.
    """
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "NCCL_SOCKET_IFNAME": "lo",
        # On few cores, a worker must not yield to the daemons, and a new one spends seconds on its imports.
        "RAY_worker_niceness": "0",
        "RAY_idle_worker_killing_time_threshold_ms": "300000",
    }


def end_marked_processes(name: str, value: str) -> None:
    """End the processes that have `name=value` in their environment, and wait for them."""
    for _ in range(3):  # a daemon may start one more while it is being ended
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(name) == value:
                    process.kill()
                    marked.append(process)
        if not marked:
            return
        psutil.wait_procs(marked, timeout=1)


@dataclass(frozen=True)
class _Site:
    """All of a private cluster that can be made before Ray starts."""

    folder: Path
    mark: str
    """In the environment of each of its processes."""
    variables: dict[str, str]
    daemons_only: dict[str, str]
    runtime_env: dict[str, Any]


_ready_site: ContextVar[_Site | None] = ContextVar("ready_site", default=None)


@contextmanager
def _prepared(*, trains: bool) -> Iterator[_Site]:
    folder = Path(tempfile.mkdtemp(prefix="nli-ray-", dir="/tmp"))  # short: Ray's socket paths have a limit
    mark = uuid.uuid4().hex
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        cleanup.callback(end_marked_processes, _CLUSTER_MARK, mark)
        private, home = private_environment(folder / "home"), {"HOME": str(Path.home())}
        # Ray keeps the first token that a process reads, so later clusters of this process must use the same one.
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN}
        daemons_only = {"HOME": private.pop("HOME"), _CLUSTER_MARK: mark, "SPT_NOENV": "1"}
        variables = private | token | _LEAN
        runtime_env: dict[str, Any] = {"env_vars": home}
        if trains and _can_fork():
            of_a_worker = os.environ | _QUIET | variables | daemons_only | home | CPU_WORKER_ENV
            server = fork_server(folder, "nli_dist.cluster.worker:import_ahead", of_a_worker)
            runtime_env["py_executable"] = cleanup.enter_context(server)
        yield _Site(folder, mark, variables, daemons_only, runtime_env)


def _can_fork() -> bool:
    """A fork cannot use CUDA once its parent has looked for it, and macOS's own libraries do not survive one."""
    import torch

    return sys.platform == "linux" and not torch.cuda.device_count()


@contextmanager
def _embedded(stream: TextIO, workers: int) -> Iterator[None]:
    ready = _ready_site.get()
    _ready_site.set(None)  # a site serves one cluster
    with (
        nullcontext(ready) if ready else _prepared(trains=workers > 0) as site,
        environment(site.variables),
        ExitStack() as connection,
    ):
        import ray

        with environment(site.daemons_only), _starting():
            connection.callback(end_marked_processes, _CLUSTER_MARK, site.mark)
            connection.callback(ray.shutdown)
            _init(
                stream,
                address="local",
                num_cpus=max(local_cores(), workers),
                resources={EMBEDDED_RESOURCE: local_cores()},
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                runtime_env=site.runtime_env,
                _temp_dir=str(site.folder / "r"),  # Ray opens this folder to all users, so it is inside a private one
                _node_ip_address="127.0.0.1",
            )
        yield


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray gives a node 30 s to start, and then raises a bare Exception
        raise RunError(f"Ray did not start. If this machine is busy, try again. {first_line(error)}") from None


_TOKEN = secrets.token_hex(32)


@contextmanager
def _remote(stream: TextIO, address: str) -> Iterator[None]:
    refuse_secret("RAY_ADDRESS", address, "set RAY_AUTH_TOKEN")
    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(
            f"RAY_ADDRESS is a {address.split(':')[0]}:// address. To train from outside a cluster, use `nli-dist submit "
            "--to ADDRESS`; on one of its nodes, set RAY_ADDRESS to `auto` or to the head's HOST:6379."
        )
    import ray

    # A submitted job has an environment already, and Ray refuses to set any part of it twice.
    given = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env")
    wanted = _QUIET | {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    wanted |= s3_endpoints() | fallback_region()
    runtime_env: dict[str, Any] = {
        "env_vars": {k: v for k, v in wanted.items() if k not in (given or {}).get("env_vars", {})}
    }
    if given is None:
        runtime_env["py_modules"] = [nli_dist]
    try:
        try:
            _init(stream, address=address, runtime_env=runtime_env)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise RunError(f"Cannot connect to the Ray cluster at RAY_ADDRESS={address}: {first_line(error)}") from None
        yield
    finally:
        ray.shutdown()


def _init(stream: TextIO, **options: Any) -> None:
    import ray
    import ray.data
    import ray.train  # each of these sets up its own logging when it is imported

    on_main_thread = threading.current_thread() is threading.main_thread()
    terminate, excepthook = signal.getsignal(signal.SIGTERM), sys.excepthook
    handler = logging.StreamHandler(stream)
    handler.setLevel(logging.INFO)
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
    ray.init(configure_logging=False, log_to_driver=sys.stdout is stream, **options)
    sys.excepthook = excepthook
    if on_main_thread:
        signal.signal(signal.SIGTERM, terminate)


class _LogFile:
    """A text stream that outlives its file, since Ray's threads keep hold of it, and that a full disk cannot fail."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            if text.strip() and _NOISE not in text:
                self._file.write(redact_library_text(text).rstrip("\n") + "\n")
        return len(text)

    def flush(self) -> None:
        pass  # the file is line-buffered

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


@contextmanager
def _output_to(log: Location | None) -> Iterator[TextIO]:
    stream: Any
    if log is None:
        with Path(os.devnull).open("w") as file:
            stream = _LogFile(file)
            yield stream
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(log.path) if log.is_local else Path(folder) / log.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not log.is_local and log.exists():
            path.write_bytes(log.read())
        file = path.open("a", buffering=1, encoding="utf-8")
        stream = _LogFile(file)
        try:
            with redirect_stdout(stream), redirect_stderr(stream):
                yield stream
        finally:
            with suppress(OSError):
                file.close()
                if not log.is_local:
                    log.write(path.read_bytes())
