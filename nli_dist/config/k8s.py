"""The `k8s` section: where and on what a submitted job runs. Local commands check it and otherwise ignore it."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Count, Text


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not {what}.")
        return text

    return AfterValidator(check)


Name = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name: lower-case letters, digits and '-'")
]
Memory = Annotated[str, _matching(r"\d+(\.\d+)?[MGT]i?", "an amount of memory, such as 16Gi")]
MountPath = Annotated[str, _matching(r"/.*[^/]", "an absolute path without a final slash")]


class Pods(Settings):
    """One group's pods. What is left out has a default that depends on the group."""

    cpu: AtLeastOne | None = None
    memory: Memory | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()


class Volume(Settings):
    mount_path: MountPath
    claim: Name | None = None
    source: dict[str, Any] | None = None
    """Any Kubernetes volume source, such as `{nfs: {server: ..., path: ...}}`."""
    read_only: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.claim is None) == (self.source is None):
            raise ValueError("give either `claim`, the name of a PersistentVolumeClaim, or `source`.")
        return self

    @property
    def shared(self) -> bool:
        """Whether all pods see the same files in it."""
        return not {"emptyDir", "ephemeral"} & set(self.source or ())


_ONLY_NEW_CLUSTERS = ("head", "cpu_workers", "gpu_workers", "gpus_per_node", "volumes", "secrets", "queue", "retries")


class K8sSection(Settings):
    context: Text | None = None
    namespace: Name | None = None
    cluster: Name | None = None
    image: Annotated[str, _matching(r"\S+", "an image's name")] | None = None
    image_pull_secrets: tuple[Name, ...] = ()
    mlflow_uri: Text | None = None
    head: Pods = Pods()
    cpu_workers: Pods = Pods()
    gpu_workers: Pods = Pods()
    gpus_per_node: AtLeastOne = 1
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()
    volumes: tuple[Volume, ...] = ()
    service_account: Name | None = None
    queue: Name | None = None
    secrets: tuple[Name, ...] = ()
    retries: Count = 2
    start_deadline_seconds: AtLeastOne = 1800

    @property
    def ignored(self) -> list[str]:
        """The settings that were given and that an existing cluster cannot take."""
        return [f"k8s.{name}" for name in _ONLY_NEW_CLUSTERS if self.cluster and name in self.model_fields_set]
