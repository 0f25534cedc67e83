"""The time limits and other defaults of MLflow's client, for nli-dist's own calls.

MLflow takes these only from environment variables, which the whole process shares. Setting them would change the user's
own MLflow calls in a notebook, and would give an upload the short limit of a call in another thread. So the environment
is left alone, and MLflow's settings are made to look up their defaults here. A variable that the user has set wins.
"""

import functools
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from nli_dist.environment import environment

CALL_SECONDS = 30
"""How long the server may be silent during an ordinary call."""
TRANSFER_SECONDS = 3600
"""How long it may be silent during an upload or a download. It may copy a whole file to its storage before it answers."""

_TIMEOUT, _TELEMETRY = "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_DISABLE_TELEMETRY"
_COMMON = {
    _TELEMETRY: True,
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,
    # MLflow's default retries would block for minutes. nli-dist tries again in the background while a run goes on.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 1,
}

_in_this_thread: ContextVar[Mapping[str, Any] | None] = ContextVar("mlflow_defaults", default=None)
_downloads: list[Mapping[str, Any]] = []
"""For each download that is in progress, the defaults of MLflow's own threads."""
_importing = threading.Lock()


def import_mlflow() -> Any:
    """Import MLflow without starting its telemetry. The import is slow, so it is done on first use."""
    with _importing:
        return _import_once()


def own_defaults() -> AbstractContextManager[None]:
    """Make this thread's MLflow calls quiet, and quick to fail, within a `with` block."""
    return _applied(_COMMON | {_TIMEOUT: CALL_SECONDS})


def uploading() -> AbstractContextManager[None]:
    """Give this thread's MLflow calls the time to upload a large file, within a `with` block."""
    return _applied(_COMMON | {_TIMEOUT: TRANSFER_SECONDS})


@contextmanager
def downloading() -> Iterator[None]:
    """Give MLflow's own threads, which fetch files, the time for large ones. This thread only finds and lists them."""
    defaults = {_TIMEOUT: TRANSFER_SECONDS, "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False}
    _downloads.append(defaults)
    try:
        yield
    finally:
        _downloads.remove(defaults)


@contextmanager
def _applied(defaults: Mapping[str, Any]) -> Iterator[None]:
    token = _in_this_thread.set(defaults)
    try:
        yield
    finally:
        _in_this_thread.reset(token)


def _current() -> Mapping[str, Any]:
    """Return the defaults that apply to this thread now. There are none during the user's own calls."""
    is_mlflows = threading.current_thread().name.startswith("Mlflow")
    return _in_this_thread.get() or next(iter(_downloads if is_mlflows else ()), {})


@functools.cache
def _import_once() -> Any:
    with environment({_TELEMETRY: os.environ.get(_TELEMETRY, "true")}):
        import mlflow

    for name in (*_COMMON, _TIMEOUT):
        _look_up_default(getattr(mlflow.environment_variables, name))
    for source in (*logging.getLogger("mlflow").handlers, logging.getLogger("urllib3.connectionpool")):
        source.addFilter(lambda record: record.levelno >= logging.ERROR or not _current())
    return mlflow


def _look_up_default(setting: Any) -> None:
    original = setting.get
    setting.get = lambda: original() if setting.is_set() else _current().get(setting.name, original())
