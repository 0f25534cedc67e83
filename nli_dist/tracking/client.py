"""Connecting to MLflow, at `MLFLOW_TRACKING_URI` or in the file `mlflow.db` of the working directory."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nli_dist.addresses import shown
from nli_dist.errors import InputError, NliDistError, RunError, first_line

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's default retries would block for minutes. nli-dist tries again in the background while a run goes on.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path.cwd() / 'mlflow.db'}"


def import_mlflow() -> Any:
    """Import MLflow, with its telemetry and most of its logging turned off. The import is slow, so it is done on first
    use."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return mlflow


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()


def new_client(*, create: bool = True) -> Any:
    """Return an `MlflowClient`. Callers that only read pass `create=False`, which makes a missing `mlflow.db` an error."""
    if not (create or os.environ.get("MLFLOW_TRACKING_URI") or Path("mlflow.db").exists()):
        raise InputError(
            "There is no mlflow.db in this folder. Go to the folder that has it, or set MLFLOW_TRACKING_URI."
        )
    for address in (tracking_uri(), registry_uri()):
        if re.match(r"https?://[^/?#]*[/?#].*@", address, re.DOTALL):  # Part of the login would be taken for the host.
            raise InputError(
                "The login in MLflow's address holds /, ? or #. Percent-encode it, or set MLFLOW_TRACKING_USERNAME "
                "and MLFLOW_TRACKING_PASSWORD instead."
            )
    return import_mlflow().MlflowClient(tracking_uri(), registry_uri())


def is_missing(error: Exception) -> bool:
    """Return whether MLflow's error says that a run, model, version or alias does not exist."""
    code = getattr(error, "error_code", None)
    return code == "RESOURCE_DOES_NOT_EXIST" or (code == "INVALID_PARAMETER_VALUE" and "not found" in str(error))


@contextmanager
def translate_mlflow_errors() -> Iterator[None]:
    """Turn any error from MLflow or from its storage into a one-line nli-dist error that contains no password."""
    try:
        yield
    except NliDistError:
        raise
    except Exception as error:
        kind = InputError if is_missing(error) else RunError
        raise kind(f"MLflow at {shown(tracking_uri())}: {first_line(error)}") from None
