"""Checking a recipe, and submitting it as a job to a Ray cluster or to Kubernetes."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from nli_dist.commands.submit.cluster_access import ClusterAccess
from nli_dist.commands.submit.jobs import K8S, JobNotFound, Target, check_name, unique_name
from nli_dist.commands.submit.manifest import (
    CPU_WORKER_CORES,
    Size,
    announce_variables,
    largest_size,
    ray_container,
    ray_job,
)
from nli_dist.commands.submit.payload import Payload, method_files
from nli_dist.commands.submit.ray_jobs import RayJobs, dashboard_address
from nli_dist.commands.submit.uploads import Upload
from nli_dist.config.k8s import K8sSection
from nli_dist.config.max_nodes import RUNS_TO_ASK_FOR
from nli_dist.config.plain_yaml import to_yaml
from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_command_recipe
from nli_dist.errors import InputError, RunError, first_line, suggestion
from nli_dist.io.local_cache import local_cache
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

COMMANDS = ("train", "tune", "study")


@dataclass(frozen=True)
class Submission:
    name: str
    output_dir: str
    request: dict[str, Any]
    """This is the RayJob manifest, or the request to the Ray Jobs API."""
    namespace: str | None = None
    context: str | None = None
    target: Target | None = None
    """This is the cluster that has the job. After a dry run, it is None, and so is `resubmit`."""
    resubmit: Callable[[str], None] | None = None
    """This submits the same job again under another name. It does not read the local inputs again."""

    @property
    def request_yaml(self) -> str:
        return to_yaml(self.request)


@dataclass(frozen=True)
class _Workload:
    """A checked recipe, the settings of its runs, and the number of runs that may train at the same time."""

    command: str
    values: dict[str, Any]
    configs: list[Config]
    runs: int

    def packed(self, access: ClusterAccess) -> tuple[Payload, list[Upload]]:
        """Return what the job receives, and the uploads that must be sent before it starts."""
        from nli_dist.commands.submit.inputs import for_cluster  # This imports torch.

        recipe, uploads = for_cluster(self.values, self.configs, access)
        code = method_files(config.method.name for config in self.configs)
        return Payload(self.command, recipe, code, [upload.folder.uri for upload in uploads]), uploads


def submit(
    to: str,
    command: str,
    recipe: Recipe = None,
    overrides: Overrides = (),
    *,
    name: str | None = None,
    mlflow_uri: str | None = None,
    shared: Sequence[str] = (),
    dry_run: bool = False,
) -> Submission:
    """Send a command to `to`, which is `k8s` or the address of a Ray dashboard. A dry run contacts nothing.

    `shared` names the local folders that every node mounts at the same path. Other local inputs, including tables in
    memory, are uploaded once the recipe has passed every check.
    """
    if command not in COMMANDS:
        raise InputError(f"'{command}' cannot be submitted. {suggestion(command, COMMANDS)}")
    values, k8s = read_command_recipe(command, recipe, overrides)
    workload = _check(command, _tables_as_files(values))
    name = check_name(name or unique_name(f"{command}-{workload.configs[0].method.short_name.replace('_', '-')}"))
    folders = [Location.of(folder).path for folder in shared]
    if to == K8S:
        return _to_kubernetes(name, workload, k8s, mlflow_uri or k8s.mlflow_uri, folders, dry_run)
    return _to_ray(to, name, workload, mlflow_uri, folders, dry_run)


def open_target(to: str, namespace: str | None = None, context: str | None = None) -> Target:
    if to != K8S:
        return RayJobs(to)
    from nli_dist.commands.submit.kuberay import KubeRay  # The Kubernetes client is slow to import.

    return KubeRay(namespace, context)


def _tables_as_files(values: dict[str, Any]) -> dict[str, Any]:
    """Write the recipe's tables in memory to this machine's cache, even if `data.cache_dir` names the cluster's."""
    from nli_dist.run.settings import read_values  # This imports torch.

    if not isinstance(data := values.get("data"), dict):
        return values
    stored = read_values("train", {"data": data}, {"data.cache_dir": local_cache().root.uri})["data"]
    sets = {key: stored[key] for key in data if key != "cache_dir"}
    return values | {"data": data | sets}


def _check(command: str, values: dict[str, Any]) -> _Workload:
    # These modules import torch, which `nli-dist jobs` does not need.
    from nli_dist.run.searches import Search
    from nli_dist.run.settings import check_config
    from nli_dist.run.studies import Study

    if command == "train":
        config = check_config(values)
        return _Workload(command, config.model_dump(mode="json"), [config], 1)
    if command == "study":
        study = Study.check(values)
        configs, concurrency = list(study.configs().values()), study.settings.concurrency
        return _Workload(
            command,
            study.resolved(),
            configs,
            min(RUNS_TO_ASK_FOR if concurrency == "auto" else concurrency, len(configs)),
        )
    search = Search.check(values)
    at_once = RUNS_TO_ASK_FOR if search.settings.concurrency == "auto" else search.settings.concurrency
    return _Workload(
        command,
        search.resolved(),
        [search.trial_config(params) for params in search.examples()],
        min(at_once, search.settings.budget),
    )


def _upload(uploads: list[Upload], dry_run: bool) -> None:
    for upload in uploads:
        if dry_run:
            logger.info("Would upload %s.", upload)
            continue
        try:
            upload.send()
        except OSError as error:
            raise RunError(f"Cannot upload {upload}, so no job was submitted: {first_line(error)}") from None


def _to_ray(
    to: str, name: str, workload: _Workload, mlflow_uri: str | None, shared: list[str], dry_run: bool
) -> Submission:
    cluster = None if dry_run else RayJobs(to)
    on_loopback = dashboard_address(to).split("/")[2].startswith(("127.", "localhost"))
    access = ClusterAccess(cluster.is_this_machine() if cluster else on_loopback, shared)
    variables = access.environment(mlflow_uri)
    payload, uploads = workload.packed(access)
    request = {"name": name, "entrypoint": payload.entrypoint, "environment": variables, "recipe": payload.recipe}
    submission = Submission(name, payload.recipe["output_dir"], request)
    if cluster is None:
        _upload(uploads, dry_run)
        return submission

    def resubmit(new_name: str) -> None:
        cluster.wait_for_nodes()
        cluster.submit(new_name, payload, variables)

    cluster.check_name_is_free(name)
    _upload(uploads, dry_run)
    cluster.submit(name, payload, variables)
    return replace(submission, target=cluster, resubmit=resubmit)


def _to_kubernetes(
    name: str,
    workload: _Workload,
    k8s: K8sSection,
    mlflow_uri: str | None,
    shared: list[str],
    dry_run: bool,
) -> Submission:
    if k8s.ignored:
        logger.warning("%s: not applied, since the cluster '%s' exists already.", ", ".join(k8s.ignored), k8s.cluster)
    use_gpu = any(config.scale.use_gpu is not False for config in workload.configs)
    automatic = k8s.gpus_per_node if use_gpu and workload.runs == 1 else 1
    workers = max(automatic if config.scale.workers == "auto" else config.scale.workers for config in workload.configs)
    if (
        not k8s.cluster
    ):  # A new cluster's nodes may start late, so `auto` is resolved now, not from the nodes that are up.
        resolved: dict[str, Any] = {"scale.use_gpu": use_gpu, "scale.workers": workers}
        if not use_gpu:
            resolved["scale.cpus_per_worker"] = k8s.cpu_workers.cpu or CPU_WORKER_CORES
        current = workload.configs[0].flat()
        changes = {key: value for key, value in resolved.items() if current[key] == "auto"}
        workload = replace(workload, values=_check(workload.command, override_keys(workload.values, changes)).values)
        shared = [*shared, *(volume.mount_path for volume in k8s.volumes if volume.shared)]
    access = ClusterAccess(same_machine=False, shared=shared)
    variables, size = access.environment(mlflow_uri), Size(workers, use_gpu, workload.runs)
    payload, uploads = workload.packed(access)
    announce_variables(k8s)
    if dry_run:
        manifest = ray_job(name, payload, variables, k8s, size)
        _upload(uploads, dry_run)
        return Submission(name, payload.recipe["output_dir"], manifest, k8s.namespace)

    from nli_dist.commands.submit.kuberay import KubeRay  # The Kubernetes client is slow to import.

    cluster = KubeRay(k8s.namespace, k8s.context)
    cluster_image = None
    if k8s.cluster:
        spec = cluster.cluster_spec(k8s.cluster)
        cluster_image, variables = ray_container(spec["headGroupSpec"])["image"], largest_size(spec) | variables
    k8s = k8s.model_copy(update={"namespace": cluster.namespace, "image": k8s.image or cluster_image})

    names = [name]

    def resubmit(new_name: str) -> None:
        if k8s.cluster:  # A cluster that outlives the job may still be running it.
            with suppress(JobNotFound):
                cluster.stop(names[-1])
        cluster.submit(ray_job(new_name, payload, variables, k8s, size))
        names.append(new_name)

    manifest = ray_job(name, payload, variables, k8s, size)
    if uploads:
        cluster.submit(manifest, dry_run=True)  # A job that the server will refuse should not cost an upload.
    _upload(uploads, dry_run)
    cluster.submit(manifest)
    return Submission(name, payload.recipe["output_dir"], manifest, cluster.namespace, k8s.context, cluster, resubmit)
