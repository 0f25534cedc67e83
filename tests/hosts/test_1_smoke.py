"""The hosts are as separate as they claim to be, and the deployment comes up on the image."""

import json
import socket
from pathlib import Path

import psutil

from tests.hosts.deployment import BUCKET, DASHBOARD, MLFLOW, until
from tests.hosts.network import SUBNET

AS_THE_USER = f"""
import boto3, mlflow
boto3.client("s3").put_object(Bucket="{BUCKET}", Key="hello", Body=b"from the laptop")
print(mlflow.MlflowClient().get_experiment("0").name)
"""
JOB = "import ray, socket; print('It ran on', ray.get(ray.remote(lambda: socket.gethostname()).remote()))"


def test_hosts_share_nothing_have_no_route_out_and_leave_nothing_behind(new_network):
    def this_machine():
        return socket.if_nameindex(), Path("/proc/mounts").read_text()

    before = this_machine()
    with new_network() as network:
        first, second = network.add("first"), network.add("second")
        first.run("sh", "-c", "touch ~/mine /tmp/mine /dev/shm/mine; setsid sleep 1000 >/dev/null 2>&1 &")
        assert second.run("find", "/home", "/tmp", "/dev/shm", "-name", "mine") == ""
        assert "sleep" in first.run("ps", "-e") and "sleep" not in second.run("ps", "-e")
        assert first.run("sh", "-c", "id -u; id -G; hostname").split() == ["1000", "1000", "first"]
        (route,) = first.run("cat", "/proc/net/route").splitlines()[1:]
        assert socket.inet_ntoa(bytes.fromhex(route.split()[1])[::-1]) == f"{SUBNET}.0"
        assert network.run("ip", "route") == "" and this_machine() == before
        processes = [psutil.Process(first.pid), psutil.Process(second.pid), *psutil.Process(first.pid).children()]
    assert len(processes) == 3 and not any(process.is_running() for process in processes)
    assert this_machine() == before


def test_the_image_keeps_a_head_from_asking_who_hosts_it_whatever_home_is(new_network):
    """No head is started here. The module that would ask is only imported."""
    code = "from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead as m; print(m.is_enabled())"
    with new_network() as network:
        host = network.add("bare", {"HOME": "/tmp"})
        assert host.run("python", "-c", code) == "False\n"
        bootstrap = host.path("/home/nli/ray_bootstrap_config.yaml")
        assert (
            bootstrap.read_text() == "{}\n" and bootstrap.stat().st_uid == 1000
        )  # `ray up` must be able to replace it.
        host.run("pip", "check")


def test_the_laptop_reaches_the_services_the_head_and_a_worker(deployment):
    deployment.start_workers(1)
    laptop, worker = deployment.laptop, deployment.workers[0]
    assert laptop.run("python", "-c", AS_THE_USER) == "Default\n" and deployment.read("hello") == "from the laptop"
    assert laptop.get(f"http://{worker.address}:52365/api/healthz")
    for url in (f"http://{MLFLOW}:5000/api/2.0/mlflow/experiments/get?experiment_id=0", f"{DASHBOARD}/api/jobs/"):
        assert "401 Unauthorized" in laptop.attempt("wget", "--output-document=-", url).stderr, f"{url} needs no login."
    assert json.loads(laptop.run("nli-dist", "jobs", "list", "--to", DASHBOARD, "--json")) == []

    (log,) = deployment.head.path("/tmp/ray").glob("session_2*/logs/dashboard.log")
    (loaded,) = (line for line in log.read_text().splitlines() if "dashboard head modules:" in line)
    assert "UsageStatsHead" not in loaded


def test_a_job_runs_a_task_on_a_worker(deployment):
    deployment.start_workers(1)
    command = "env", "RAY_AUTH_MODE=token", "ray", "job", "submit", f"--address={DASHBOARD}", "--", "python", "-c"
    job = deployment.laptop.start("trivial-job", *command, JOB)
    until(lambda: job.poll() == 0, "the job succeeded", job)
    assert f"It ran on {deployment.workers[0].name}" in job.log.read_text()
