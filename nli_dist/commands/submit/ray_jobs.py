"""A client for the Jobs API of a Ray cluster.

Ray's own client has no timeouts, and a head that has been cut off never answers. So this module calls the REST API
itself, and uses Ray's client only to submit, in a thread that it can abandon.
"""

import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

import nli_dist
from nli_dist.cluster.background import in_background
from nli_dist.commands.submit.jobs import LOST_HEAD_ADVICE, JobNotFound, JobStatus, State, name_taken_error
from nli_dist.commands.submit.payload import Payload
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError, first_line, refuse_secret
from nli_dist.terminal.display import ERROR_PREFIX

logger = logging.getLogger("nli_dist")

_STATES: dict[str, State] = {
    "PENDING": "pending",
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "STOPPED": "stopped",
}
_METADATA_KEY = "nli-dist"
_TIMEOUT_SECONDS, _SUBMIT_SECONDS, _REJOIN_SECONDS = 15, 180, 300
SUPERVISOR_DIED = "Job supervisor actor died"
"""Ray's message starts like this if a job's node was lost, and the cluster's records were not."""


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
        self._session = self._current_session()
        self._nodes_at_submission = 0

    def is_this_machine(self) -> bool:
        """Return whether all nodes run on this machine. A loopback address does not prove it, since it may be a
        forwarded port."""
        return set(self._hosts()) == {socket.gethostname()}

    def check_name_is_free(self, name: str) -> None:
        with suppress(JobNotFound):
            self.status(name)
            raise name_taken_error(name)

    def submit(self, name: str, payload: Payload, variables: Mapping[str, str]) -> None:
        """Submit a job together with this package's code, so that the cluster needs only the dependencies."""
        from ray.job_submission import JobSubmissionClient  # A dry run does not need Ray.

        logging.getLogger("ray").setLevel(logging.WARNING)
        runtime_env = {
            "py_modules": [str(Path(nli_dist.__file__).parent)],
            "excludes": ["__pycache__"],
            "env_vars": {**variables, "RAY_JOB_STOP_WAIT_TIME_S": "20"},
        }

        def send() -> None:
            JobSubmissionClient(self.address, headers=dict(self._headers)).submit_job(
                entrypoint=payload.entrypoint,
                submission_id=name,
                runtime_env=runtime_env,
                metadata={_METADATA_KEY: payload.command},
            )

        self.check_name_is_free(name)
        self._session, self._nodes_at_submission = self._current_session(), len(self._hosts())
        # Without the variable, RAY_ADDRESS would take priority over the address.
        with self._translate_errors(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            in_background(send).result(_SUBMIT_SECONDS)

    def wait_for_nodes(self) -> None:
        """Give the nodes time to join a new head. A run that started without them would take too few workers, or fail."""
        deadline = time.monotonic() + _REJOIN_SECONDS
        if len(self._hosts()) < self._nodes_at_submission:
            logger.info("Waiting up to %d minutes for the cluster's other nodes to return.", _REJOIN_SECONDS // 60)
        while len(self._hosts()) < self._nodes_at_submission and time.monotonic() < deadline:
            time.sleep(1)

    def status(self, name: str) -> JobStatus:
        return _status(self._request("GET", "", job=name))

    def vanished(self, name: str) -> JobStatus:
        """Tell a new head, which has a new session, from a deleted record. Ray deletes only jobs that have ended."""
        if self._current_session() != self._session:
            note = f"The cluster has a new head, which does not know the job. {LOST_HEAD_ADVICE}"
            return JobStatus(name, "failed", note, lost_head=True)
        with suppress(JobNotFound):
            return self.status(name)  # The 404 came from a proxy, while the dashboard was away.
        return JobStatus(
            name, "stopped", "It ended, and someone removed its record. Its output_dir shows how far it got."
        )

    def logs(self, name: str) -> str:
        return self._request("GET", "/logs", job=name)["logs"]

    def stop(self, name: str) -> JobStatus:
        self._request("POST", "/stop", job=name)
        return self.status(name)

    def _current_session(self) -> str | None:
        return self._request("GET", "/api/version").get("session_name")

    def _hosts(self) -> Sequence[str]:
        """Return the host name of each live node."""
        nodes = [node["raylet"] for node in self._request("GET", "/nodes?view=summary")["data"]["summary"]]
        return [node["nodeManagerHostname"] for node in nodes if node["state"] == "ALIVE"]

    def list(self) -> list[JobStatus]:
        jobs = [job for job in self._request("GET", "/api/jobs/") if _METADATA_KEY in (job.get("metadata") or {})]
        return sorted((_status(job) for job in jobs if job.get("submission_id")), key=lambda job: job.created)

    def _request(self, method: str, route: str, *, job: str | None = None) -> Any:
        """Return the dashboard's answer. With `job`, the route is relative to that job's."""
        url = self.address + ("" if job is None else f"/api/jobs/{quote(job, safe='')}") + route
        with self._translate_errors():
            response = requests.request(method, url, headers=self._headers, timeout=_TIMEOUT_SECONDS)
            if response.status_code in (401, 403):
                problem = "refused the token" if self._headers else "needs a token"
                raise InputError(f"The Ray cluster at {self.address} {problem}. Set RAY_AUTH_TOKEN to the cluster's.")
            if response.status_code == 404 and job is not None:
                raise JobNotFound(f"There is no job named '{job}' at {self.address}.")
            if response.status_code >= 500:
                raise RunError(f"The Ray cluster at {self.address} answered with the error {response.status_code}.")
            response.raise_for_status()
            return response.json()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, TimeoutError, requests.RequestException) as error:
            silent = isinstance(error, TimeoutError | requests.Timeout)
            cause = "no answer" if silent else "no Ray dashboard answers there"
            raise RunError(
                f"Cannot reach the Ray cluster at {self.address}: {cause}. Its port is usually 8265."
            ) from None
        except RuntimeError as error:
            raise RunError(f"The Ray cluster at {self.address}: {first_line(error)}") from None


def _stored_token() -> str | None:
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    return file.read_text() if file.is_file() else None


def _status(job: dict[str, Any]) -> JobStatus:
    name, state, message = job["submission_id"], _STATES[job["status"]], job.get("message") or ""
    created = datetime.fromtimestamp((job.get("start_time") or 0) / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if state == "failed" and message.startswith(SUPERVISOR_DIED):
        note = f"Ray lost the process that ran it, most likely because its head was lost. {LOST_HEAD_ADVICE}"
        return JobStatus(name, state, note, created, lost_head=True)
    return JobStatus(name, state, last_error(message) if state in ("pending", "failed") else "", created)


def last_error(message: str) -> str:
    """Return the most useful line of Ray's message about a failed job: the command's error line, or else the last line."""
    lines = message.strip().splitlines() or [""]
    errors = [line.removeprefix(ERROR_PREFIX) for line in lines if line.startswith(ERROR_PREFIX)]
    return (errors or lines)[-1]
