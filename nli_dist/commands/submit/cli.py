"""The flags and the printing of `nli-dist submit` and `nli-dist jobs`."""

import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from nli_dist.addresses import redact
from nli_dist.commands.submit.jobs import K8S, JobStatus, Target, wait_for_job
from nli_dist.terminal import options
from nli_dist.terminal.display import err, out, print_json, print_table

jobs = Typer(no_args_is_help=True, help="Follow submitted jobs.")

_TARGET = "`k8s`, or a Ray dashboard's address such as http://HOST:8265."
To = Annotated[str | None, Option(metavar="TARGET", help=f"{_TARGET} Default: RAY_ADDRESS if it is a URL, or k8s.")]
Name = Annotated[str, Argument(metavar="NAME", help="The job.")]
Namespace = Annotated[str | None, Option(help="For k8s. Default: the kubeconfig's.")]
Context = Annotated[str | None, Option(help="For k8s: a context of the kubeconfig.")]
Wait = Annotated[bool, Option("--wait", help="Wait for the job to end. Exits 0 only if it succeeded.")]
Follow = Annotated[bool, Option("--follow", help="Wait like --wait, and print the job's output meanwhile.")]


def submit(
    command: Annotated[str, Argument(metavar="COMMAND", help="train, tune or study.")],
    to: Annotated[str, Option(metavar="TARGET", help=_TARGET)],
    arguments: options.RecipeArguments = None,
    name: Annotated[str | None, Option(help="The job's name. Default: a new one.")] = None,
    mlflow: Annotated[
        str | None, Option(metavar="URI", help="MLflow's address for the cluster. Default: MLFLOW_TRACKING_URI.")
    ] = None,
    shared: Annotated[list[str] | None, Option(metavar="DIR", help="A folder that every node mounts.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would be sent, and contact nothing.")] = False,
    wait: Wait = False,
    follow: Follow = False,
    json: options.Json = False,
) -> None:
    """Run a command on a Ray cluster or on Kubernetes.

    Local data and models are uploaded first. With --wait or --follow, a job that loses its head is submitted again.
    """
    from nli_dist.commands.submit.command import submit as send  # This import would slow down `--help`.

    recipe, overrides = options.recipe_and_overrides(arguments)
    sent = send(to, command, recipe, overrides, name=name, mlflow_uri=mlflow, shared=shared or (), dry_run=dry_run)
    if dry_run:
        return print_json(sent.request) if json else out.print(sent.request_yaml, end="")
    where = f"--to {to}" + "".join(
        f" --{flag} {value}" for flag in ("namespace", "context") if (value := getattr(sent, flag))
    )
    (err if json else out).print(
        f"Submitted {sent.name}. It writes to {sent.output_dir}.\nFollow it with: nli-dist jobs logs {sent.name} {where} --follow"
    )
    if wait or follow:
        assert sent.target is not None
        _print_status(_wait(sent.target, sent.name, follow, json, sent.resubmit), json)
    elif json:
        print_json({"name": sent.name, "output_dir": sent.output_dir, "namespace": sent.namespace})


@jobs.command("list")
def list_jobs(to: To = None, namespace: Namespace = None, context: Context = None, json: options.Json = False) -> None:
    """List nli-dist's jobs."""
    statuses = _target(to, namespace, context).list()
    if json:
        return print_json([asdict(job) for job in statuses])
    rows = [[job.name, job.state, job.created, job.message] for job in statuses]
    print_table(["job", "state", "created", "note"], rows, text_columns=4)


@jobs.command()
def status(
    name: Name,
    to: To = None,
    namespace: Namespace = None,
    context: Context = None,
    wait: Wait = False,
    follow: Follow = False,
    json: options.Json = False,
) -> None:
    """Show a job's state, and why it waits or failed. Exits 1 if it failed or was stopped."""
    target = _target(to, namespace, context)
    _print_status(_wait(target, name, follow, json) if wait or follow else target.status(name), json)


@jobs.command()
def logs(
    name: Name, to: To = None, namespace: Namespace = None, context: Context = None, follow: Follow = False
) -> None:
    """Print a job's output."""
    target = _target(to, namespace, context)
    if follow:
        return _print_status(_wait(target, name, True, False), False)
    if output := target.logs(name):
        out.file.write(redact(output))
    else:
        err.print(f"There is no output yet. {_status_line(target.status(name))}")


@jobs.command()
def stop(name: Name, to: To = None, namespace: Namespace = None, context: Context = None, wait: Wait = False) -> None:
    """Stop a job. Submitting the same command again resumes its run."""
    target = _target(to, namespace, context)
    job = target.stop(name)
    if wait and not job.ended:
        job = _wait(target, name, False, False)
    out.print(_status_line(job) if job.ended else f"{name} is being stopped.")


def _target(to: str | None, namespace: str | None, context: str | None) -> Target:
    from nli_dist.commands.submit.command import open_target  # This import would slow down `--help`.

    address = os.environ.get("RAY_ADDRESS", "")
    return open_target(to or (address if address.startswith("http") else K8S), namespace, context)


def _wait(
    target: Target, name: str, follow: bool, json: bool, resubmit: Callable[[str], None] | None = None
) -> JobStatus:
    names = [name]

    def show(job: JobStatus) -> None:
        names.append(job.name)
        err.print(_status_line(job))

    def write(text: str) -> None:
        print(redact(text), end="", file=(err if json else out).file, flush=True)

    try:
        return wait_for_job(target, name, show, write if follow else None, resubmit)
    except BaseException:
        err.print(f"No longer following {names[-1]}. If it is running, it goes on.")
        raise


def _status_line(job: JobStatus) -> str:
    return f"{job.name}: {job.state}. {job.message}".strip()


def _print_status(job: JobStatus, json: bool) -> None:
    if json:
        print_json(asdict(job))
    else:
        out.print(_status_line(job))
    if job.state in ("failed", "stopped"):
        raise Exit(1)
