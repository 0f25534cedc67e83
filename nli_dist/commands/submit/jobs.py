"""The status of a job, the interface that Ray and KubeRay clusters share, and waiting for a job on either."""

import logging
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from nli_dist.addresses import redact
from nli_dist.errors import InputError, RunError

logger = logging.getLogger("nli_dist")

K8S = "k8s"
MAX_NAME = 47  # KubeRay adds suffixes to the job's name, to name the cluster and its services.
_POLL_SECONDS = 2.0
_MAX_OUTAGE_SECONDS = 1800  # A new head may have to wait for a machine, and then for its image.
MAX_RESUBMISSIONS = 3
LOST_HEAD_ADVICE = "Submit it again to go on from its last checkpoint."

State = Literal["pending", "running", "succeeded", "failed", "stopped"]


class JobNotFound(InputError):
    """The cluster has no job with this name."""


class NameTaken(InputError):
    """The cluster has a job with this name already."""


@dataclass(frozen=True)
class JobStatus:
    name: str
    state: State
    message: str = ""
    """This says why the job is waiting, or why it failed."""
    created: str = ""
    lost_head: bool = False
    """This says that the job failed because its cluster's head was lost, and not through a fault of its own."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))  # It may quote secrets from the job's output.

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")


class Target(Protocol):
    def list(self) -> list[JobStatus]: ...

    def status(self, name: str) -> JobStatus: ...

    def vanished(self, name: str) -> JobStatus:
        """Return what can be told about a job that the cluster had earlier, and no longer has."""

    def logs(self, name: str) -> str:
        """Return all of the job's output so far."""

    def stop(self, name: str) -> JobStatus: ...


def wait_for_job(
    target: Target,
    name: str,
    on_status: Callable[[JobStatus], None],
    on_output: Callable[[str], None] | None = None,
    resubmit: Callable[[str], None] | None = None,
) -> JobStatus:
    """Wait until a job ends, and return its last status.

    Args:
        on_status: It is called whenever the status changes.
        on_output: It is called with each new part of the job's log.
        resubmit: It submits the same job under the name that it is passed. It is called if the job loses its head, up to
            `MAX_RESUBMISSIONS` times, and the new job is then waited for.
    """
    job = _wait_once(target, name, on_status, on_output, exists=resubmit is not None)
    for attempt in range(1, MAX_RESUBMISSIONS + 1):
        if resubmit is None or not job.lost_head:
            return job
        new_name = unique_name(name)
        logger.warning(
            "%s lost its head, so it is submitted again as %s (%d of %d). The run resumes from its last checkpoint.",
            *(job.name, new_name, attempt, MAX_RESUBMISSIONS),
        )
        _resubmit(resubmit, new_name)
        job = _wait_once(target, new_name, on_status, on_output, exists=True)
    if job.lost_head:
        logger.warning("The head was lost %d times, so the job is not submitted again.", MAX_RESUBMISSIONS + 1)
    return job


def _wait_once(
    target: Target,
    name: str,
    on_status: Callable[[JobStatus], None],
    on_output: Callable[[str], None] | None,
    *,
    exists: bool,
) -> JobStatus:
    """Wait for one job. Until the job is known to exist, a missing job or a silent cluster is an error at once."""
    shown, last, answered = "", None, time.monotonic()
    while True:
        try:
            status = _status(target, name, exists)
            exists, answered = True, time.monotonic()
        except RunError:
            if not exists or time.monotonic() - answered > _MAX_OUTAGE_SECONDS:
                raise
            note = f"The cluster does not answer. Waiting for it for up to {_MAX_OUTAGE_SECONDS // 60} minutes."
            status = replace(last or JobStatus(name, "pending"), message=note)
        else:
            if on_output is not None:
                output = _output(target, name)
                on_output(output.removeprefix(shown))  # After a retry, the log starts again and is shown in full.
                shown = output or shown
        if status.ended:
            return status
        if status != last:
            on_status(last := status)
        time.sleep(_POLL_SECONDS)


def _status(target: Target, name: str, exists: bool) -> JobStatus:
    try:
        return target.status(name)
    except JobNotFound:
        if not exists:
            raise
        return target.vanished(name)


def _output(target: Target, name: str) -> str:
    """Return a job's log, or nothing if it cannot be read. It may have been on a lost node, which must not end the wait."""
    try:
        return target.logs(name)
    except JobNotFound:
        return ""
    except (InputError, RunError) as error:
        logger.warning("The output of %s cannot be read at present. %s", name, error)
        return ""


def _resubmit(resubmit: Callable[[str], None], name: str) -> None:
    """Submit a job to a cluster that may still be starting."""
    deadline = time.monotonic() + _MAX_OUTAGE_SECONDS
    while True:
        try:
            return resubmit(name)
        except NameTaken:
            return None  # An earlier try arrived, though its answer did not.
        except RunError as error:
            if time.monotonic() > deadline:
                raise
            logger.warning("%s cannot be submitted yet, and will be tried again. %s", name, error)
        time.sleep(_POLL_SECONDS)


def unique_name(start: str) -> str:
    """Return a job's name that consists of `start`, shortened if necessary, and a random ending."""
    ending = secrets.token_hex(3)
    return f"{start[: MAX_NAME - len(ending) - 1]}-{ending}"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name) or len(name) > MAX_NAME:
        raise InputError(
            f"'{name}' cannot name a job. Use at most {MAX_NAME} lower-case letters, digits and '-', "
            "starting with a letter and not ending in '-'."
        )
    return name


def name_taken_error(name: str) -> NameTaken:
    return NameTaken(
        f"There is a job named '{name}' already. Choose another --name: a run resumes by its output_dir, not its name."
    )
