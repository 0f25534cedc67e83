"""Waiting for a job whose cluster stops answering, or loses its head."""

import os
import signal
import socket
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import requests

from cluster.local_cluster import LocalCluster
from nli_dist import InputError, RunError
from nli_dist.cluster.background import in_background
from nli_dist.commands.submit import jobs, ray_jobs
from nli_dist.commands.submit.jobs import JobNotFound, JobStatus, NameTaken, check_name, wait_for_job
from nli_dist.commands.submit.ray_jobs import RayJobs
from tests.support.commands import wait_for

RUNNING, LOST = JobStatus("job", "running"), JobStatus("job", "failed", lost_head=True)
DONE = JobStatus("job", "succeeded")


def replying(*replies):
    """Return a function that gives each reply in turn, and raises those that are errors."""
    remaining = iter(replies)

    def answer(name):
        answer.names.append(name)
        if isinstance(reply := next(remaining), Exception):
            raise reply
        return reply

    answer.names = []
    return answer


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0.02)


@pytest.mark.parametrize("replies", [[JobNotFound("never there")], [RUNNING, InputError("There is no job token.")]])
def test_a_job_that_never_existed_and_any_other_refusal_are_errors(replies):
    with pytest.raises(InputError):
        wait_for_job(SimpleNamespace(status=replying(*replies)), "job", lambda job: None)


def test_an_outage_is_reported_and_waited_for_but_not_for_ever(monkeypatch):
    shown = []
    target = SimpleNamespace(status=replying(RUNNING, *[RunError("no answer")] * 100))
    monkeypatch.setattr(jobs, "_MAX_OUTAGE_SECONDS", 0.5)
    with pytest.raises(RunError):
        wait_for_job(target, "job", shown.append)
    assert len(shown) == 2 and "does not answer" in shown[1].message


def test_a_log_that_went_with_its_node_does_not_hide_the_jobs_end():
    target = SimpleNamespace(status=replying(RUNNING, DONE), logs=replying(InputError("no pod"), RunError("no node")))
    assert wait_for_job(target, "job", lambda job: None, lambda text: None) == DONE


def test_a_resubmission_whose_answer_is_lost_makes_one_job():
    resubmit = replying(RunError("no answer"), NameTaken("it arrived"))
    target = SimpleNamespace(status=replying(LOST, DONE))
    assert wait_for_job(target, "j" * jobs.MAX_NAME, lambda job: None, resubmit=resubmit) == DONE
    assert resubmit.names == [check_name(target.status.names[1])] * 2


def test_a_dashboard_that_accepts_a_connection_and_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(ray_jobs, "_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(RunError, match="no answer"):
        RayJobs(f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.slow
def test_a_job_is_resubmitted_to_a_new_ray_head_but_not_after_it_was_stopped_and_deleted(monkeypatch, tmp_path):
    started = tmp_path / "started"
    payload = SimpleNamespace(command="train", entrypoint=f"echo yes >> {started}; echo begun; sleep 600")
    shown, output = [], []
    with LocalCluster(nodes=1, cpus=1) as cluster:
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", cluster.client_environment["RAY_AUTH_TOKEN_PATH"])
        target, onlooker = RayJobs(cluster.jobs_address), RayJobs(cluster.jobs_address)

        def submit(name):
            target.wait_for_nodes()
            target.submit(name, payload, {})

        submit("job")
        waiting = in_background(lambda: wait_for_job(target, "job", shown.append, output.append, submit))
        wait_for(lambda: "begun" in "".join(output) or waiting.done(), 120, "the job")

        with monkeypatch.context() as patch:  # A frozen head keeps its connections open, as an unplugged one does.
            patch.setattr(ray_jobs, "_TIMEOUT_SECONDS", 1)
            for process in psutil.Process(cluster._nodes[cluster.nodes[0]].pid).children(recursive=True):
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGSTOP)
            wait_for(lambda: "does not answer" in shown[-1].message, 60, "the outage")
        cluster.kill_node(cluster.nodes[0])
        cluster.__enter__()
        wait_for(lambda: started.read_text().count("yes") == 2 or waiting.done(), 120, "the second job")
        (second,) = target.list()
        assert second.name.startswith("job-") and "new head" in onlooker.vanished("job").message

        target.stop(second.name)
        assert waiting.result(120).state == "stopped"
        requests.delete(f"{target.address}/api/jobs/{second.name}", headers=target._headers, timeout=60)
        deleted = target.vanished(second.name)
        assert (deleted.state, deleted.lost_head, target.list()) == ("stopped", False, [])
