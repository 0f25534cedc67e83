"""The `k8s` section: how `submit` runs a job on Kubernetes. Other commands check it, and otherwise ignore it."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Count, Text
from nli_dist.config.literal_secrets import without_secrets


def _matching(pattern: str, what: str) -> AfterValidator:
    """Return a validator that requires a text to match `pattern`. `what` describes such a text in the error."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not {what}.")
        return text

    return AfterValidator(check)


def _pod_template(patch: dict[str, Any]) -> dict[str, Any]:
    if not all(key in ("metadata", "spec") and isinstance(part, dict) for key, part in patch.items()):
        raise ValueError("a patch is a part of a pod template, so it holds only the mappings `metadata` and `spec`.")
    return patch


Patch = Annotated[dict[str, JsonValue], AfterValidator(_pod_template), AfterValidator(without_secrets)]
Name = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a Kubernetes name: lower-case letters, digits and '-'")
]
Memory = Annotated[str, _matching(r"\d+(\.\d+)?[MGT]i?", "an amount of memory, such as 16Gi")]
MountPath = Annotated[str, _matching(r"/.*[^/]", "an absolute path without a final slash")]


class Pods(Settings):
    """The size and placement of the pods in one group of a new Ray cluster."""

    cpu: AtLeastOne | None = None
    """The number of CPUs for each pod. The default depends on the group."""
    memory: Memory | None = None
    """The memory for each pod, such as `16Gi`. The default depends on the group."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Node labels that this group's pods require, in addition to `k8s.node_selector`."""
    tolerations: tuple[dict[str, Any], ...] = ()
    """Tolerations for this group's pods, in addition to `k8s.tolerations`."""
    patch: Patch = Field(default_factory=dict)
    """A patch for this group's pods, which is applied after `k8s.patch`."""


class Volume(Settings):
    """A volume that is mounted in every pod of a new Ray cluster."""

    mount_path: MountPath
    """The absolute path at which the volume is mounted."""
    claim: Name | None = None
    """The name of a PersistentVolumeClaim. Give either this or `source`."""
    source: Annotated[dict[str, Any], AfterValidator(without_secrets)] | None = None
    """Any Kubernetes volume source, such as `{nfs: {server: HOST, path: PATH}}`."""
    read_only: bool = False
    """Whether the volume is mounted read-only."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.claim is None) == (self.source is None):
            raise ValueError("give either `claim`, the name of a PersistentVolumeClaim, or `source`.")
        return self

    @property
    def shared(self) -> bool:
        """Whether all pods see the same files in the volume."""
        return not {"emptyDir", "ephemeral"} & set(self.source or ())


_ONLY_NEW_CLUSTERS = ("head", "cpu_workers", "gpu_workers", "gpus_per_node", "volumes", "secrets", "queue", "retries")
ONLY_RAY_PODS = ("containers", "initContainers", "volumes")
"""These fields of a patch are not applied to the pod that submits the job, which runs no Ray node."""


class K8sSection(Settings):
    """The settings of the RayJob that `submit --to k8s` creates."""

    context: Text | None = None
    """The kubeconfig context to use. The default is the current one."""
    namespace: Name | None = None
    """The namespace of the job. The default is the context's namespace."""
    cluster: Name | None = None
    """The name of an existing RayCluster to run on, whose image must contain nli-dist. By default, the job gets a new
    cluster, which is removed when the job ends."""
    image: Annotated[str, _matching(r"\S+", "an image's name")] | None = None
    """The image of all pods, which run as user 1000. The default is `nli-dist:VERSION-cuda`, or `nli-dist:VERSION-cpu`
    without GPUs. On an existing cluster, it is the image of that cluster's head."""
    image_pull_secrets: tuple[Name, ...] = ()
    """The names of the Secrets that are needed to pull the image."""
    mlflow_uri: Text | None = None
    """The address at which the cluster reaches MLflow. The default is your `MLFLOW_TRACKING_URI`. The flag `--mlflow`
    overrides both."""
    head: Pods = Pods()
    """The head pod, which runs the drivers and no worker. By default, it has 2 CPUs, and 4Gi of memory plus 2Gi for
    each concurrent run, but at least 8Gi. It does not apply to an existing cluster."""
    cpu_workers: Pods = Pods()
    """The CPU pods. They run Ray Data, and also the workers if `scale.use_gpu` is false. By default, each has 4 CPUs
    and 16Gi. It does not apply to an existing cluster."""
    gpu_workers: Pods = Pods()
    """The GPU pods. By default, each has 4 CPUs and 16Gi for each of its GPUs. It does not apply to an existing
    cluster."""
    gpus_per_node: AtLeastOne = 1
    """The number of GPUs in each GPU pod. It does not apply to an existing cluster."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Node labels that all pods require."""
    tolerations: tuple[dict[str, Any], ...] = ()
    """Tolerations for all pods. GPU pods also tolerate `nvidia.com/gpu`."""
    volumes: tuple[Volume, ...] = ()
    """A list of volumes to mount in the cluster's pods. It does not apply to an existing cluster."""
    service_account: Name | None = None
    """The service account of all pods. With workload identity, it gives them access to the bucket."""
    patch: Patch = Field(default_factory=dict)
    """A [patch](submitting.md#patch-the-pods) for all pods: a part of a pod template, with `metadata` and `spec`. It can
    set variables, annotations, affinity, priority and extra resources, but may hold no secret. On an existing cluster,
    it reaches only the pod that submits the job."""
    queue: Name | None = None
    """The name of a Kueue LocalQueue for the job to wait in. Its cluster then has its full size from the start. It does
    not apply to an existing cluster."""
    secrets: tuple[Name, ...] = ()
    """The names of Secrets whose keys become environment variables in the cluster's pods, such as the MLflow login and
    the bucket's credentials. It does not apply to an existing cluster."""
    retries: Count = 2
    """How many times a failed job is tried again on a new cluster, from its last checkpoint. KubeRay retries most
    failures, including bad data, but not a head pod that stays away. `submit --wait` submits such a job again. It does
    not apply to an existing cluster."""
    start_deadline_seconds: AtLeastOne = 1800
    """An attempt fails if it is not running after this time. So a job that can never start fails after `retries` + 1
    times this long."""

    @property
    def ignored(self) -> list[str]:
        """The keys that the user set, but that have no effect because the job runs on an existing cluster."""
        spec: Any = self.patch.get("spec", {})
        keys = [f"k8s.{name}" for name in _ONLY_NEW_CLUSTERS if name in self.model_fields_set]
        keys += [f"k8s.patch.spec.{name}" for name in ONLY_RAY_PODS if name in spec]
        return keys if self.cluster else []
