"""A client for the Jobs API of a Ray cluster."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import requests

import nli_dist
from nli_dist.commands.submit.jobs import JobNotFound, JobStatus, State, name_taken_error
from nli_dist.commands.submit.payload import Payload
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError, first_line, refuse_secret
from nli_dist.terminal.display import ERROR_PREFIX

_STATES: dict[str, State] = {
    "PENDING": "pending",
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "STOPPED": "stopped",
}
_METADATA_KEY = "nli-dist"
_TIMEOUT_SECONDS = 15


def dashboard_address(to: str) -> str:
    refuse_secret("The Ray cluster's address", to, "set RAY_AUTH_TOKEN")
    if to.startswith(("http://", "https://")):
        return to.rstrip("/")
    if "://" in to or not to.rpartition(":")[2].isdigit():
        raise InputError(f"--to {to} is neither `k8s` nor the address of a Ray dashboard, such as http://HOST:8265.")
    return f"http://{to}"


class RayJobs:
    def __init__(self, to: str) -> None:
        self.address = dashboard_address(to)
        token = os.environ.get("RAY_AUTH_TOKEN") or _stored_token()
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        with self._translate_errors():
            self._get("/api/version")  # Ray's client has no timeout, so first check that the server answers.
            from ray.job_submission import JobSubmissionClient  # A dry run does not need Ray.

            logging.getLogger("ray").setLevel(logging.WARNING)
            with environment({"RAY_API_SERVER_ADDRESS": self.address}):  # Otherwise RAY_ADDRESS would take priority.
                self._client = JobSubmissionClient(self.address, headers=dict(self._headers))

    def is_this_machine(self) -> bool:
        """Return whether all nodes run on this machine. A loopback address does not prove it, since it may be a
        forwarded port."""
        with self._translate_errors():
            nodes = [node["raylet"] for node in self._get("/nodes?view=summary")["data"]["summary"]]
        return {node["nodeManagerHostname"] for node in nodes if node["state"] == "ALIVE"} == {socket.gethostname()}

    def submit(self, name: str, payload: Payload, variables: Mapping[str, str]) -> None:
        """Submit a job together with this package's code, so that the cluster needs only the dependencies."""
        runtime_env = {
            "py_modules": [str(Path(nli_dist.__file__).parent)],
            "excludes": ["__pycache__"],
            "env_vars": {**variables, "RAY_JOB_STOP_WAIT_TIME_S": "20"},
        }
        if any(job.submission_id == name for job in self._all()):
            raise name_taken_error(name)
        with self._translate_errors():
            self._client.submit_job(
                entrypoint=payload.entrypoint,
                submission_id=name,
                runtime_env=runtime_env,
                metadata={_METADATA_KEY: payload.command},
            )

    def status(self, name: str) -> JobStatus:
        with self._translate_errors(name):
            return _status(self._client.get_job_info(name))

    def logs(self, name: str) -> str:
        with self._translate_errors(name):
            return self._client.get_job_logs(name)

    def stop(self, name: str) -> JobStatus:
        with self._translate_errors(name):
            self._client.stop_job(name)
        return self.status(name)

    def _all(self) -> list[Any]:
        with self._translate_errors():
            return self._client.list_jobs()

    def list(self) -> list[JobStatus]:
        return sorted(
            (_status(job) for job in self._all() if job.submission_id and _METADATA_KEY in (job.metadata or {})),
            key=lambda job: job.created,
        )

    def _get(self, route: str) -> Any:
        response = requests.get(self.address + route, headers=self._headers, timeout=_TIMEOUT_SECONDS)
        if response.status_code in (401, 403):
            problem = "refused the token" if self._headers else "needs a token"
            raise InputError(f"The Ray cluster at {self.address} {problem}. Set RAY_AUTH_TOKEN to the cluster's.")
        response.raise_for_status()
        return response.json()

    @contextmanager
    def _translate_errors(self, name: str | None = None) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, requests.RequestException) as error:
            cause = "no answer" if isinstance(error, requests.Timeout) else "no Ray dashboard answers there"
            raise RunError(
                f"Cannot reach the Ray cluster at {self.address}: {cause}. Its port is usually 8265."
            ) from None
        except RuntimeError as error:
            if name is not None and "status code 404" in str(error):
                raise JobNotFound(f"There is no job named '{name}' at {self.address}.") from None
            raise RunError(f"The Ray cluster at {self.address}: {first_line(error)}") from None


def _stored_token() -> str | None:
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return file.read_text() if file.is_file() else None


def _status(job: Any) -> JobStatus:
    state = _STATES[job.status.value]
    created = datetime.fromtimestamp((job.start_time or 0) / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    message = last_error(job.message or "") if state in ("pending", "failed") else ""
    return JobStatus(job.submission_id, state, message, created)


def last_error(message: str) -> str:
    """Return the most useful line of Ray's message about a failed job: the command's error line, or else the last line."""
    lines = message.strip().splitlines() or [""]
    errors = [line.removeprefix(ERROR_PREFIX) for line in lines if line.startswith(ERROR_PREFIX)]
    return (errors or lines)[-1]
