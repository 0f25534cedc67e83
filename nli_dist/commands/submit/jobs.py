"""The status of a job, and the interface that Ray and KubeRay clusters share."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from nli_dist.addresses import redact
from nli_dist.errors import InputError, RunError

K8S = "k8s"
MAX_NAME = 47  # KubeRay adds suffixes to the job's name, to name the cluster and its services.
_POLL_SECONDS = 2.0
_MAX_OUTAGE_SECONDS = 120

State = Literal["pending", "running", "succeeded", "failed", "stopped"]


class JobNotFound(InputError):
    """The cluster has no job with this name."""


@dataclass(frozen=True)
class JobStatus:
    name: str
    state: State
    message: str = ""
    """This says why the job is waiting, or why it failed."""
    created: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))  # It may quote secrets from the job's output.

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")


class Target(Protocol):
    def list(self) -> list[JobStatus]: ...

    def status(self, name: str) -> JobStatus: ...

    def logs(self, name: str) -> str:
        """Return all of the job's output so far."""

    def stop(self, name: str) -> JobStatus: ...


def wait_for_job(
    target: Target, name: str, on_status: Callable[[JobStatus], None], on_output: Callable[[str], None] | None = None
) -> JobStatus:
    """Wait until a job ends. Call `on_status` when its status changes, and `on_output` with each new part of its log."""
    shown, last, answered = "", None, time.monotonic()
    while True:
        try:
            status = target.status(name)
            if on_output is not None:
                output = target.logs(name)
                on_output(output.removeprefix(shown))  # After a retry, the log starts again and is shown in full.
                shown = output or shown
            answered = time.monotonic()
        except JobNotFound:
            if last is None:
                raise
            status = JobStatus(name, "stopped", "It was deleted.")
        except RunError:
            if last is None or time.monotonic() - answered > _MAX_OUTAGE_SECONDS:
                raise
            status = last  # Keep waiting through a short loss of connection.
        if status.ended:
            return status
        if status != last:
            on_status(last := status)
        time.sleep(_POLL_SECONDS)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name) or len(name) > MAX_NAME:
        raise InputError(
            f"'{name}' cannot name a job. Use at most {MAX_NAME} lower-case letters, digits and '-', "
            "starting with a letter and not ending in '-'."
        )
    return name


def name_taken_error(name: str) -> InputError:
    return InputError(
        f"There is a job named '{name}' already. Choose another --name: a run resumes by its output_dir, not its name."
    )
