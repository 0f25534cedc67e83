"""What a job is, on either kind of target."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol

from nli_dist.addresses import redact
from nli_dist.errors import InputError

MAX_NAME = 47  # KubeRay adds suffixes to it for the cluster and its services

State = Literal["pending", "running", "succeeded", "failed", "stopped"]


@dataclass(frozen=True)
class JobStatus:
    name: str
    state: State
    message: str = ""
    """Why it waits, or why it failed."""
    created: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))  # it quotes the cluster and the job's output

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")


class Target(Protocol):
    def list(self) -> list[JobStatus]: ...

    def status(self, name: str) -> JobStatus: ...

    def logs(self, name: str) -> str:
        """All of the job's output so far."""

    def stop(self, name: str) -> JobStatus: ...


def check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name) or len(name) > MAX_NAME:
        raise InputError(
            f"'{name}' cannot name a job. Use at most {MAX_NAME} lower-case letters, digits and '-', "
            "starting with a letter and not ending in '-'."
        )
    return name


def taken(name: str) -> InputError:
    return InputError(
        f"There is a job named '{name}' already. Choose another --name: a run resumes by its output_dir, not its name."
    )
