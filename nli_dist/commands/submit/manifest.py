"""The RayJob manifest for a submitted command. It also follows the rules that only KubeRay's operator checks."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import nli_dist
from nli_dist.commands.submit.payload import Payload
from nli_dist.commands.submit.strategic_merge import merged
from nli_dist.config.k8s import ONLY_RAY_PODS, K8sSection, Pods
from nli_dist.config.max_nodes import MAX_NODES, NodeGroup, format_max_nodes
from nli_dist.config.plain_yaml import to_yaml
from nli_dist.errors import InputError

logger = logging.getLogger("nli_dist")

Manifest = dict[str, Any]

PART_OF = {"app.kubernetes.io/part-of": "nli-dist"}
JOB_LABEL = "nli-dist/job"
_USER = 1000
_CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_NO_EVICTION = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_WORKER_PORTS = {"metrics": 8080}
# If the head lists any port, KubeRay gives its Service only those that are listed.
_HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265, **_WORKER_PORTS, "as-metrics": 44217, "dash-metrics": 44227}
_HEALTH = {"httpGet": {"path": "/api/healthz", "port": 52365}, "timeoutSeconds": 5}
_GRACE_SECONDS, _DRAIN_SECONDS = 120, 110
"""After SIGTERM, `ray start` drains its node, so that a worker can save a checkpoint before Kubernetes kills the pod."""
CPU_WORKER_CORES = 4


@dataclass(frozen=True)
class Size:
    """The resources that a recipe needs from a cluster."""

    workers: int
    """This is the number of workers of one run."""
    use_gpu: bool
    runs: int = 1
    """This is the largest number of runs at the same time. With more than one, the cluster autoscales."""


def default_image(use_gpu: bool) -> str:
    """Return the name of the image that the documented build command makes."""
    return f"nli-dist:{nli_dist.__version__}-{'cuda' if use_gpu else 'cpu'}"


def ray_job(name: str, payload: Payload, variables: Mapping[str, str], k8s: K8sSection, size: Size) -> Manifest:
    builder = _Builder(name, k8s, k8s.image or default_image(size.use_gpu))
    cluster = None if k8s.cluster else builder.cluster(size)
    variables = {**variables, **largest_size(cluster or {})}
    spec: Manifest = {
        "entrypoint": payload.entrypoint,
        "runtimeEnvYAML": to_yaml({"env_vars": {**variables, "RAY_JOB_STOP_WAIT_TIME_S": "20"}}),
        "submitterPodTemplate": builder.submitter(),
        "preRunningDeadlineSeconds": k8s.start_deadline_seconds,
    }
    labels = dict(PART_OF)
    if k8s.cluster:
        spec["clusterSelector"] = {"ray.io/cluster": k8s.cluster}
    else:
        # A retry gets a new cluster and the same entrypoint, which resumes from the last checkpoint.
        spec |= {"shutdownAfterJobFinishes": True, "backoffLimit": k8s.retries, "rayClusterSpec": cluster}
        labels |= {"kueue.x-k8s.io/queue-name": k8s.queue} if k8s.queue else {}
    notes = {"nli-dist/command": payload.command, "nli-dist/recipe": to_yaml(payload.recipe)}  # No code reads these.
    metadata = {
        "name": name,
        **({"namespace": k8s.namespace} if k8s.namespace else {}),
        "labels": labels,
        "annotations": notes,
    }
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}


def announce_variables(k8s: K8sSection) -> None:
    """Name the variables whose values a patch writes into the manifest, since not every secret can be recognised."""
    patches: list[Any] = [part.patch for part in (k8s, k8s.head, k8s.cpu_workers, k8s.gpu_workers)]
    if names := sorted(set(_literal_variables(patches))):
        logger.info("The manifest holds the values of %s, so anyone who can list jobs can read them.", ", ".join(names))


def _literal_variables(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(node.get("env"), list):
        yield from (str(each.get("name")) for each in node["env"] if isinstance(each, dict) and "value" in each)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _literal_variables(child)


def ray_container(group: Manifest) -> Manifest:
    return group["template"]["spec"]["containers"][0]


def largest_size(cluster: Manifest) -> dict[str, str]:
    """Return an environment variable that lists a RayCluster's nodes at its largest size, or none if some CPUs are not
    stated."""
    groups, autoscales = [], cluster.get("enableInTreeAutoscaling")
    for group in filter(None, [cluster.get("headGroupSpec"), *cluster.get("workerGroupSpecs", [])]):
        resources, start_params = ray_container(group).get("resources", {}), group.get("rayStartParams") or {}
        amounts, ray_resources = (
            resources.get("requests", {}) | resources.get("limits", {}),
            group.get("resources") or {},
        )
        cpus = ray_resources.get("CPU", start_params.get("num-cpus", amounts.get("cpu")))
        gpus = ray_resources.get(
            "GPU", start_params.get("num-gpus", next((n for key, n in amounts.items() if key.endswith("gpu")), 0))
        )
        if cpus is None:
            return {}
        pods = 0 if group.get("suspend") else group.get("maxReplicas" if autoscales else "replicas", 1)
        groups.append(NodeGroup(pods * group.get("numOfHosts", 1), _rounded_up(cpus), _rounded_up(gpus)))
    text = format_max_nodes(group for group in groups if group.nodes and group.cpus)
    return {MAX_NODES: text} if text else {}


def _rounded_up(quantity: object) -> int:
    """Round a Kubernetes quantity such as `500m` up to a whole number, as KubeRay does."""
    text = str(quantity)
    return math.ceil(float(text.removesuffix("m")) / (1000 if text.endswith("m") else 1))


@dataclass(frozen=True)
class _Builder:
    name: str
    k8s: K8sSection
    image: str

    def submitter(self) -> Manifest:
        """Return the submitter's pod template. KubeRay's default has neither the pull secrets nor the security context."""
        container = {
            "name": "submitter",
            "image": self.image,
            "resources": _resources("500m", "1Gi"),
            "securityContext": _CONTAINER_SECURITY,
        }
        pod = self._pod("submitter", container, self.k8s.head)
        pod["metadata"]["annotations"] = _NO_EVICTION  # KubeRay fails the job when its third submitter has gone.
        return self._patched(pod, self.k8s.head, skipped=ONLY_RAY_PODS)

    def cluster(self, size: Size) -> Manifest:
        k8s = self.k8s
        autoscales = size.runs > 1 and not k8s.queue  # Kueue admits only a cluster of a fixed size.
        groups = []
        if size.use_gpu:
            gpus = min(k8s.gpus_per_node, size.workers * size.runs)
            template = self._node("gpu", k8s.gpu_workers, cpu=4 * gpus, memory=f"{16 * gpus}Gi", gpus=gpus)
            minimum, maximum = (math.ceil(size.workers * runs / gpus) for runs in (1, size.runs))
            groups.append(_group("gpu", template, minimum if autoscales else maximum, maximum))
        # With GPUs, the CPU pods run Ray Data. Without GPUs, each CPU pod is a training worker.
        minimum, maximum = (math.ceil(runs / 4) if size.use_gpu else size.workers * runs for runs in (1, size.runs))
        template = self._node("cpu", k8s.cpu_workers, cpu=CPU_WORKER_CORES, memory="16Gi")
        groups.append(_group("cpu", template, minimum if autoscales else maximum, maximum))
        head = {
            "rayStartParams": {"num-cpus": "0", "disable-usage-stats": "true"},
            "template": self._node(
                "head", k8s.head, cpu=2, memory=f"{max(8, 4 + 2 * size.runs)}Gi", uses_api=autoscales
            ),
        }
        spec: dict[str, Any] = {
            "rayVersion": version("ray"),
            "authOptions": {"mode": "token"},
            "headGroupSpec": head,
            "workerGroupSpecs": groups,
        }
        if autoscales:
            options = {"version": "v2", "idleTimeoutSeconds": 120, "securityContext": _CONTAINER_SECURITY}
            spec |= {"enableInTreeAutoscaling": True, "autoscalerOptions": options}
        return spec

    def _node(self, role: str, pods: Pods, *, cpu: int, memory: str, gpus: int = 0, uses_api: bool = False) -> Manifest:
        """Return the pod template of a Ray node. `uses_api` gives it the Kubernetes token that Ray's autoscaler needs."""
        memory, is_head = pods.memory or memory, role == "head"
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}
        if not is_head:
            variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] = str(_DRAIN_SECONDS)
        # Ray's object store takes 30% of a pod's memory from /dev/shm, and NCCL needs some too.
        volumes: list[Manifest] = [{"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": memory}}]
        mounts: list[Manifest] = [{"name": "shared-memory", "mountPath": "/dev/shm"}]
        for number, volume in enumerate(self.k8s.volumes):
            source = volume.source or {"persistentVolumeClaim": {"claimName": volume.claim}}
            volumes.append({"name": f"volume-{number}", **source})
            mounts.append({"name": f"volume-{number}", "mountPath": volume.mount_path, "readOnly": volume.read_only})
        ports = _HEAD_PORTS if is_head else _WORKER_PORTS
        # There is no `command`. KubeRay's ends with `ray start`, which replaces bash and so receives SIGTERM itself.
        container = {
            "name": "ray",
            "image": self.image,
            "resources": _resources(str(pods.cpu or cpu), memory, gpus),
            "securityContext": _CONTAINER_SECURITY,
            "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
            "readinessProbe": _HEALTH | {"initialDelaySeconds": 10, "failureThreshold": 6},
            "livenessProbe": _HEALTH | {"initialDelaySeconds": 30, "failureThreshold": 60},
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "envFrom": [{"secretRef": {"name": secret}} for secret in self.k8s.secrets],
            "volumeMounts": mounts,
        }
        pod = self._pod(role, container, pods)
        pod["spec"] |= {"volumes": volumes, "automountServiceAccountToken": uses_api}
        if is_head:
            pod["metadata"]["annotations"] = _NO_EVICTION
        else:
            pod["spec"]["terminationGracePeriodSeconds"] = _GRACE_SECONDS
        if gpus:
            pod["spec"]["tolerations"].append(_GPU_TOLERATION)
        return self._patched(pod, pods)

    def _patched(self, pod: Manifest, pods: Pods, skipped: tuple[str, ...] = ()) -> Manifest:
        """Apply the recipe's patches. The pod keeps its labels, by which NetworkPolicies and `nli-dist jobs` find it."""
        labels, main = pod["metadata"]["labels"], pod["spec"]["containers"][0]["name"]
        patches: list[Manifest] = [self.k8s.patch, pods.patch]
        for patch in patches:
            spec = {name: value for name, value in patch.get("spec", {}).items() if name not in skipped}
            pod = merged(pod, patch | {"spec": spec})
            containers = pod["spec"].get("containers")
            if not containers or containers[0]["name"] != main:
                raise InputError(f"A pod's patch must keep the container '{main}' in the list `containers`.")
            if new := next((each["name"] for each in containers if "image" not in each), None):
                raise InputError(f"A pod's patch has the container '{new}' without an image. Ray's is named '{main}'.")
        return merged(pod, {"metadata": {"labels": labels}})

    def _pod(self, role: str, container: Manifest, pods: Pods) -> Manifest:
        k8s = self.k8s
        security = {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        spec = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [container],
            "securityContext": security,
            "imagePullSecrets": [{"name": secret} for secret in k8s.image_pull_secrets],
            "nodeSelector": k8s.node_selector | pods.node_selector,
            "tolerations": [*k8s.tolerations, *pods.tolerations],
            **({"serviceAccountName": k8s.service_account} if k8s.service_account else {}),
        }
        return {
            "metadata": {"labels": PART_OF | {"app.kubernetes.io/component": role, JOB_LABEL: self.name}},
            "spec": spec,
        }


def _resources(cpu: str, memory: str, gpus: int = 0) -> Manifest:
    amounts = {"cpu": cpu, "memory": memory, **({"nvidia.com/gpu": str(gpus)} if gpus else {})}
    return {"requests": amounts, "limits": amounts}


def _group(name: str, template: Manifest, minimum: int, maximum: int) -> Manifest:
    return {
        "groupName": name,
        "replicas": minimum,
        "minReplicas": minimum,
        "maxReplicas": maximum,
        "rayStartParams": {},
        "template": template,
    }
