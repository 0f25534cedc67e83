"""Connecting to MLflow, at `MLFLOW_TRACKING_URI` or in the file `mlflow.db` of the working directory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nli_dist.addresses import shown
from nli_dist.errors import InputError, NliDistError, RunError, first_line
from nli_dist.tracking.defaults import import_mlflow, own_defaults

_DATABRICKS = re.compile(
    r"(databricks|databricks-uc|uc)(:|$)|https?://[^/]*\.(databricks\.com|azuredatabricks\.net)([:/?]|$)", re.IGNORECASE
)


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path.cwd() / 'mlflow.db'}"


def registry_uri() -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri()


def check_addresses(*addresses: str) -> None:
    """Raise `InputError` unless nli-dist can use MLflow at each of these addresses. Nothing is contacted."""
    for address in addresses:
        # In MLflow 3.18, neither Databricks' workspace registry nor open-source Unity Catalog has aliases. Databricks'
        # Unity Catalog finds versions without their tags, by which `register` knows a model that it has registered.
        if _DATABRICKS.match(address):
            raise InputError(
                f"MLflow's address is {shown(address)}, but nli-dist supports neither Databricks nor Unity Catalog. "
                "Point MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI at an MLflow server, or unset them to use mlflow.db."
            )
        if re.match(r"https?://[^/?#]*[/?#].*@", address, re.DOTALL):  # Part of the login would be taken for the host.
            raise InputError(
                "The login in MLflow's address holds /, ? or #. Percent-encode it, or set MLFLOW_TRACKING_USERNAME "
                "and MLFLOW_TRACKING_PASSWORD instead."
            )


def new_client(*, create: bool = True) -> Any:
    """Return an `MlflowClient`. Callers that only read pass `create=False`, which makes a missing `mlflow.db` an error."""
    check_addresses(tracking_uri(), registry_uri())
    if not (create or os.environ.get("MLFLOW_TRACKING_URI") or Path("mlflow.db").exists()):
        raise InputError(
            "There is no mlflow.db in this folder. Go to the folder that has it, or set MLFLOW_TRACKING_URI."
        )
    return import_mlflow().MlflowClient(tracking_uri(), registry_uri())


def is_missing(error: Exception) -> bool:
    """Return whether MLflow's error says that a run, model, version or alias does not exist."""
    code = getattr(error, "error_code", None)
    return code == "RESOURCE_DOES_NOT_EXIST" or (code == "INVALID_PARAMETER_VALUE" and "not found" in str(error))


@contextmanager
def translate_mlflow_errors() -> Iterator[None]:
    """Wrap every use of MLflow. The calls get nli-dist's time limits, and any error from MLflow or from its storage
    becomes a one-line nli-dist error that contains no password."""
    try:
        with own_defaults():
            yield
    except NliDistError:
        raise
    except Exception as error:
        kind = InputError if is_missing(error) else RunError
        raise kind(f"MLflow at {shown(tracking_uri())}: {first_line(error)}") from None
