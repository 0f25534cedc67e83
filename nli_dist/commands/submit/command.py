"""`nli-dist submit` and `nli-dist jobs`."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nli_dist.commands.submit.code import method_files
from nli_dist.commands.submit.jobs import JobStatus, Target, check_name
from nli_dist.commands.submit.manifest import CPU_WORKER_CORES, Size, largest_size, ray_container, ray_job
from nli_dist.commands.submit.payload import Payload
from nli_dist.commands.submit.ray_jobs import RayJobs, dashboard_address
from nli_dist.commands.submit.reach import Reach
from nli_dist.config.k8s import K8sSection
from nli_dist.config.max_nodes import RUNS_TO_ASK_FOR
from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_for
from nli_dist.errors import InputError, RunError, suggestion
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

K8S = "k8s"
COMMANDS = ("train", "tune", "study")
_POLL_SECONDS = 2.0
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Submission:
    name: str
    output_dir: str
    request: dict[str, Any]
    """The RayJob, or what goes to the Ray Jobs API."""
    namespace: str | None = None
    context: str | None = None


@dataclass(frozen=True)
class _Work:
    """A checked recipe, the settings of its runs, and how many of them may go at once."""

    values: dict[str, Any]
    configs: list[Config]
    runs: int

    @cached_property
    def code(self) -> dict[str, str]:
        return method_files(config.method.name for config in self.configs)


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
    """Send a command to `k8s`, or to a Ray dashboard's address. A dry run contacts nothing.

    `shared` names local folders that every node mounts at the same path.
    """
    if command not in COMMANDS:
        raise InputError(f"'{command}' cannot be submitted. {suggestion(command, COMMANDS)}")
    values, k8s = read_for(command, recipe, overrides)
    work = _check(command, values)
    name = check_name(
        name or f"{command}-{work.configs[0].method.short_name.replace('_', '-')[:30]}-{secrets.token_hex(3)}"
    )
    folders = [Location.of(folder).path for folder in shared]
    if to == K8S:
        return _to_kubernetes(name, command, work, k8s, mlflow_uri or k8s.mlflow_uri, folders, dry_run)
    if dry_run:
        cluster, same_machine = None, dashboard_address(to).split("/")[2].startswith(("127.", "localhost"))
    else:
        cluster = RayJobs(to)
        same_machine = cluster.is_this_machine()
    reach = Reach(same_machine, folders)
    payload, variables = Payload(command, reach.recipe(work.values), work.code), reach.environment(mlflow_uri)
    if cluster is not None:
        cluster.submit(name, payload, variables)
    request = {"name": name, "entrypoint": payload.entrypoint, "environment": variables, "recipe": payload.recipe}
    return Submission(name, payload.recipe["output_dir"], request)


def open_target(to: str, namespace: str | None = None, context: str | None = None) -> Target:
    if to != K8S:
        return RayJobs(to)
    from nli_dist.commands.submit.kuberay import KubeRay

    return KubeRay(namespace, context)


def wait(
    target: Target, name: str, on_status: Callable[[JobStatus], None], on_output: Callable[[str], None] | None = None
) -> JobStatus:
    """Follow a job to its end. `on_status` hears each change, and `on_output` each new piece of its log."""
    shown, last, answered = "", None, time.monotonic()
    while True:
        try:
            status = target.status(name)
            if on_output is not None:
                output = target.logs(name)
                on_output(output.removeprefix(shown))  # a retry's log starts anew
                shown = output or shown
            answered = time.monotonic()
        except InputError as error:
            if last is None or "There is no job" not in str(error):
                raise
            status = JobStatus(name, "stopped", "It was deleted.")
        except RunError:
            if last is None or time.monotonic() - answered > _PATIENCE_SECONDS:
                raise
            status = last  # a long job outlasts a dropped connection
        if status.ended:
            return status
        if status != last:
            on_status(last := status)
        time.sleep(_POLL_SECONDS)


def _check(command: str, values: dict[str, Any]) -> _Work:
    from nli_dist.run.searches import Search
    from nli_dist.run.settings import check_config
    from nli_dist.run.studies import Study

    if command == "train":
        config = check_config(values)
        return _Work(config.model_dump(mode="json"), [config], 1)
    if command == "study":
        study = Study.check(values)
        configs, asked = list(study.configs().values()), study.settings.concurrency
        return _Work(study.resolved(), configs, min(RUNS_TO_ASK_FOR if asked == "auto" else asked, len(configs)))
    search = Search.check(values)
    at_once = RUNS_TO_ASK_FOR if search.settings.concurrency == "auto" else search.settings.concurrency
    return _Work(
        search.resolved(),
        [search.trial_config(params) for params in search.examples()],
        min(at_once, search.settings.budget),
    )


def _to_kubernetes(
    name: str, command: str, work: _Work, k8s: K8sSection, mlflow_uri: str | None, shared: list[str], dry_run: bool
) -> Submission:
    if k8s.ignored:
        logger.warning("%s: not applied, since the cluster '%s' exists already.", ", ".join(k8s.ignored), k8s.cluster)
    use_gpu = any(config.scale.use_gpu is not False for config in work.configs)
    automatic = k8s.gpus_per_node if use_gpu and work.runs == 1 else 1
    workers = max(automatic if config.scale.workers == "auto" else config.scale.workers for config in work.configs)
    values = work.values
    if not k8s.cluster:  # its nodes may arrive late, so `auto` must not count those that happen to be there
        settled: dict[str, Any] = {"scale.use_gpu": use_gpu, "scale.workers": workers}
        if not use_gpu:
            settled["scale.cpus_per_worker"] = k8s.cpu_workers.cpu or CPU_WORKER_CORES
        current = work.configs[0].flat()
        values = _check(
            command, override_keys(values, {key: value for key, value in settled.items() if current[key] == "auto"})
        ).values
        shared = [*shared, *(volume.mount_path for volume in k8s.volumes if volume.shared)]
    reach = Reach(same_machine=False, shared=shared)
    payload, variables = Payload(command, reach.recipe(values), work.code), reach.environment(mlflow_uri)
    size = Size(workers, use_gpu, work.runs)
    if dry_run:
        return Submission(
            name, payload.recipe["output_dir"], ray_job(name, payload, variables, k8s, size), k8s.namespace
        )

    from nli_dist.commands.submit.kuberay import KubeRay

    cluster = KubeRay(k8s.namespace, k8s.context)
    own_image = None
    if k8s.cluster:
        spec = cluster.cluster_spec(k8s.cluster)
        own_image, variables = ray_container(spec["headGroupSpec"])["image"], largest_size(spec) | variables
    k8s = k8s.model_copy(update={"namespace": cluster.namespace, "image": k8s.image or own_image})
    manifest = ray_job(name, payload, variables, k8s, size)
    cluster.submit(manifest)
    return Submission(name, payload.recipe["output_dir"], manifest, cluster.namespace, k8s.context)
