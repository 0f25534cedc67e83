"""What a cluster can reach: the folders that its nodes mount, and the addresses that go with a job."""

import ipaddress
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from nli_dist.addresses import shown
from nli_dist.config.max_nodes import MAX_NODES
from nli_dist.errors import InputError, refuse_secret
from nli_dist.io.storage import Location
from nli_dist.io.storage_settings import storage_environment
from nli_dist.tracking.client import check_addresses


@dataclass(frozen=True)
class ClusterAccess:
    same_machine: bool
    shared: Sequence[str] = ()
    """These are the folders that every node mounts."""

    def mount_of(self, location: Location) -> str | None:
        """Return the shared folder that holds a local path, if one does."""
        return next((folder for folder in self.shared if PurePosixPath(location.uri).is_relative_to(folder)), None)

    def environment(self, mlflow_uri: str | None) -> dict[str, str]:
        """Return the job's environment variables. They hold addresses but no credentials, which the cluster must have
        itself."""
        uri = mlflow_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            raise InputError("Set MLFLOW_TRACKING_URI to the team's MLflow server, so that the result lands there.")
        check_addresses(uri)
        _check_shell_safe("MLflow's address", uri)
        if not (self.same_machine or mlflow_uri) and _is_local(uri):
            raise InputError(
                f"MLFLOW_TRACKING_URI={uri} is on this machine, where the cluster cannot reach it. "
                "Give the address that the cluster uses, with --mlflow or k8s.mlflow_uri."
            )
        if re.match(r"sqlite:///[^/]", uri):
            uri = f"sqlite:///{Location.of(uri.removeprefix('sqlite:///'))}"
        variables = {"MLFLOW_TRACKING_URI": uri}
        # A laptop's profile may name an outside address of a store, which must not replace the cluster's own.
        storage = storage_environment(with_profile_endpoint=self.same_machine)
        for name, value in (storage | {MAX_NODES: os.environ.get(MAX_NODES, "")}).items():
            if value and (self.same_machine or "://" not in value or not _is_local(shown(value))):
                _check_shell_safe(name, value)
                variables[name] = value
        return variables


def _check_shell_safe(what: str, value: str) -> None:
    refuse_secret(what, value, "this one would be stored with the job, so give the cluster its own from a Secret")
    if re.search(r"""[\s$`"'\\]""", value):
        raise InputError(
            f"{what} holds a space, quote, backslash or $, which the cluster would alter. Percent-encode it."
        )


def _is_local(uri: str) -> bool:
    host = urlsplit(uri).hostname
    with suppress(ValueError):
        address = ipaddress.ip_address(host or "")
        return address.is_loopback or address.is_unspecified
    return host in (None, "localhost")
