"""A client for KubeRay's RayJobs, which uses the Kubernetes API and the user's kubeconfig."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from nli_dist.commands.submit.jobs import LOST_HEAD_ADVICE, JobNotFound, JobStatus, name_taken_error
from nli_dist.commands.submit.manifest import JOB_LABEL, PART_OF, Manifest
from nli_dist.commands.submit.ray_jobs import SUPERVISOR_DIED, last_error
from nli_dist.errors import InputError, NliDistError, RunError, first_line

_RAY: dict[str, Any] = {"group": "ray.io", "version": "v1"}
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_SECONDS = (10, 60)
_LOST_HEAD_MESSAGES = (
    "Submitter completed but Ray job not found",  # A new head does not know the job.
    "The RayJob submitter finished at",  # The log ended with the head, and no head has answered since.
    SUPERVISOR_DIED,
)
"""KubeRay 1.7's messages for a lost head start like this. Their reasons, such as AppFailed, have other causes too."""
_WAITING = {
    "": "KubeRay's operator has not taken it up yet. If this lasts, check that the operator runs and watches this namespace.",
    "Initializing": "Its Ray cluster is starting.",
    "Waiting": "It waits for a job to be sent to its cluster.",
    "Suspending": "It is being suspended.",
    "Suspended": "It is suspended.",
    "Retrying": "It failed, and is being retried from its last checkpoint on a new cluster.",
}


class KubeRay:
    def __init__(self, namespace: str | None = None, context: str | None = None) -> None:
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        settings = client.Configuration()
        settings.retries = 1
        file = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ and not Path(file).exists():
                config.load_incluster_config(settings)
                default_namespace = _POD_NAMESPACE.read_text()
            else:
                config.load_kube_config(file, context, settings)
                contexts, current = config.list_kube_config_contexts(file)
                default_namespace = next((each for each in contexts if each["name"] == context), current)[
                    "context"
                ].get("namespace")
        except Exception as error:  # A YAML error would quote the file, including its tokens.
            cause = first_line(error) if isinstance(error, config.ConfigException) else "it is not a valid kubeconfig."
            raise InputError(f"Cannot use the kubeconfig {file}: {cause}") from None
        self.namespace, self._host = namespace or default_namespace or "default", settings.host
        api = client.ApiClient(settings)
        self._objects, self._core = client.CustomObjectsApi(api), client.CoreV1Api(api)

    def cluster_spec(self, name: str) -> Manifest:
        """Return the spec of an existing RayCluster."""
        return self._get("rayclusters", name)["spec"]

    def submit(self, manifest: Manifest, *, dry_run: bool = False) -> None:
        """Create a RayJob. With `dry_run`, the API server only checks it."""
        create = partial(self._objects.create_namespaced_custom_object, dry_run="All" if dry_run else None)
        self._call("create rayjobs", create, **_RAY, plural="rayjobs", body=manifest, field_validation="Strict")

    def status(self, name: str) -> JobStatus:
        job = self._get("rayjobs", name)
        status = job_status(job)
        if status.state == "pending" and (obstacle := self._why_pending(job)):
            return replace(status, message=f"{status.message} {obstacle}")
        if job.get("status", {}).get("reason") == "PreRunningDeadlineExceeded":
            return replace(status, message=f"{status.message} {self._why_pending(job)}".strip())
        return status

    def vanished(self, name: str) -> JobStatus:
        """Return the status of a RayJob that is gone. It would have outlived its head, so someone has removed it."""
        return JobStatus(
            name, "stopped", "Its RayJob was removed, by `nli-dist jobs stop`, kubectl or a clean-up rule."
        )

    def logs(self, name: str) -> str:
        """Return the log of the last attempt's submitter pod. It holds the job's output, and remains after the cluster
        is gone."""
        self._get("rayjobs", name)
        submitters = self._pods(name, ",app.kubernetes.io/component=submitter")
        started = [pod for pod in submitters if pod["status"].get("phase") != "Pending"]
        if not started:
            return ""
        newest = max(started, key=lambda pod: pod["metadata"]["creationTimestamp"])
        where = {"name": newest["metadata"]["name"], "container": "submitter"}  # A service mesh may add a container.
        return self._call("get pods/log", self._core.read_namespaced_pod_log, **where, as_text=True)

    def stop(self, name: str) -> JobStatus:
        """Stop a job by deleting it, unless it has ended. No other way works on a shared cluster and under Kueue too."""
        status = self.status(name)
        if status.ended and not status.lost_head:  # If only its submitter was lost, the job may still be training.
            return status
        self._call("delete rayjobs", self._objects.delete_namespaced_custom_object, **_RAY, plural="rayjobs", name=name)
        return replace(status, state="stopped", message="Its RayJob is deleted.")

    def _get(self, plural: str, name: str) -> Manifest:
        return self._call(f"get {plural}", self._objects.get_namespaced_custom_object, **_RAY, plural=plural, name=name)

    def _pods(self, name: str, more_labels: str = "") -> list[Any]:
        selector = f"{JOB_LABEL}={name}{more_labels}"
        return self._call("list pods", self._core.list_namespaced_pod, label_selector=selector)["items"]

    def _why_pending(self, job: Manifest) -> str:
        """Return why the job's pods are not running, from their status or else from Kubernetes' warning events."""
        name = job["metadata"]["name"]
        with suppress(NliDistError):  # A user who may not list pods or events should still see the state.
            for pod in self._pods(name):
                if problem := _pod_problem(pod["status"]):
                    return f"The pod {pod['metadata']['name']} {problem}"
            owners = tuple(filter(None, (name, job.get("status", {}).get("rayClusterName"))))
            events = self._call("list events", self._core.list_namespaced_event, field_selector="type=Warning")["items"]
            if related := [event for event in events if _is_about(event["involvedObject"], owners)]:
                latest = max(related, key=lambda e: e.get("lastTimestamp") or e["metadata"]["creationTimestamp"])
                return f"{latest.get('reason')}: {latest.get('message')}"
        return ""

    def _call(self, action: str, request: Callable[..., Any], *, as_text: bool = False, **arguments: Any) -> Any:
        try:
            response = request(
                namespace=self.namespace, _preload_content=False, _request_timeout=_TIMEOUT_SECONDS, **arguments
            )
            return response.data.decode(errors="replace") if as_text else json.loads(response.data)
        except client.ApiException as error:
            raise self._translate_error(error, action, arguments) from None
        except urllib3.exceptions.HTTPError as error:
            cause = first_line(getattr(error, "reason", error)).split(": ", 1)[-1]
            raise RunError(f"Cannot reach Kubernetes at {self._host}: {cause}") from None

    def _translate_error(self, error: Any, action: str, arguments: dict[str, Any]) -> NliDistError:
        answer: dict[str, Any] = {}
        with suppress(TypeError, ValueError):
            answer = json.loads(error.body)
        message, details = answer.get("message") or error.reason, answer.get("details") or {}
        if error.status == 401:
            return InputError(f"Kubernetes at {self._host} refused the kubeconfig's credentials.")
        if error.status == 403 and " cannot " in message:
            return InputError(
                f"You may not {action} in the namespace '{self.namespace}'. "
                "The Role nli-dist-submitter in k8s/ grants all that is needed."
            )
        if error.status == 404 and details.get("kind") == "namespaces":
            return InputError(f"There is no namespace '{self.namespace}'. Set k8s.namespace.")
        if error.status == 404 and not details.get("name"):
            return InputError(
                f"Kubernetes at {self._host} does not have KubeRay's CRDs. Install the KubeRay operator, 1.6 or later."
            )
        if error.status == 404:
            what = {"rayjobs": "job", "rayclusters": "RayCluster"}.get(details.get("kind", ""), "pod")
            kind = JobNotFound if what == "job" else InputError
            return kind(f"There is no {what} named '{details['name']}' in the namespace '{self.namespace}'.")
        if error.status == 409:
            return name_taken_error(arguments["body"]["metadata"]["name"])
        return (InputError if 400 <= error.status < 500 else RunError)(f"Kubernetes refused to {action}: {message}")

    def list(self) -> list[JobStatus]:
        selector = ",".join(f"{key}={value}" for key, value in PART_OF.items())
        request = self._objects.list_namespaced_custom_object
        jobs = self._call("list rayjobs", request, **_RAY, plural="rayjobs", label_selector=selector)
        return sorted(map(job_status, jobs["items"]), key=lambda job: job.created)


def job_status(job: Manifest) -> JobStatus:
    """Return a RayJob's status. It has ended when its deployment has, and succeeded if that is Complete and Ray says
    SUCCEEDED."""
    metadata, status = job["metadata"], job.get("status", {})
    deployment, outcome = status.get("jobDeploymentStatus", ""), status.get("jobStatus", "")
    pending = JobStatus(metadata["name"], "pending", created=metadata["creationTimestamp"])
    if deployment == "Complete" and outcome in ("SUCCEEDED", "STOPPED"):
        return replace(pending, state="succeeded" if outcome == "SUCCEEDED" else "stopped")
    if deployment in ("Complete", "Failed", "ValidationFailed"):
        causes = (status.get("reason"), last_error(status.get("message", "")))
        if _lost_its_head(status) and not metadata.get("deletionTimestamp"):
            note = f"{status.get('reason')}: KubeRay lost contact with the job, most likely because its head was lost."
            return replace(pending, state="failed", message=f"{note} {LOST_HEAD_ADVICE}", lost_head=True)
        return replace(
            pending, state="failed", message=": ".join(filter(None, causes)) or f"It ended as {outcome or deployment}."
        )
    if metadata.get("deletionTimestamp"):
        return replace(pending, state="stopped", message="Its RayJob is being deleted.")
    if deployment == "Running" and outcome in ("", "PENDING"):
        return replace(pending, message="It is being sent to its cluster.")
    if deployment == "Running":
        silent = status.get("jobStatusCheckFailureStartTime")
        return replace(pending, state="running", message=f"Its head has not answered since {silent}." if silent else "")
    if deployment == "Suspended" and (queue := metadata.get("labels", {}).get("kueue.x-k8s.io/queue-name")):
        return replace(pending, message=f"It waits for quota in the queue '{queue}'.")
    return replace(pending, message=_WAITING.get(deployment, f"Its state is {deployment}."))


def _lost_its_head(status: Manifest) -> bool:
    """Return whether a failed RayJob lost its head. Which sign KubeRay gives depends on how soon a new head is up."""
    reason = status.get("reason")
    submitters_gave_up = reason == "SubmissionFailed" and status.get("jobStatus") == "RUNNING"
    says_so = status.get("message", "").startswith(_LOST_HEAD_MESSAGES)
    return reason == "JobStatusCheckTimeoutExceeded" or submitters_gave_up or says_so


def _pod_problem(status: Manifest) -> str | None:
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"cannot be scheduled: {condition.get('message') or condition.get('reason')}"
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            return f"cannot start: {waiting['reason']}: {waiting.get('message', '')}"
    return None


def _is_about(subject: Manifest, owners: tuple[str, ...]) -> bool:
    """Return whether an event's subject is the job, its cluster, or one of that cluster's pods."""
    name = subject.get("name", "")
    return name in owners or any(name.startswith(f"{cluster}-") for cluster in owners[1:])
