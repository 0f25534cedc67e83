"""Waiting for a job that is deleted, or whose cluster stops answering."""

from types import SimpleNamespace

import pytest

from nli_dist import InputError, RunError
from nli_dist.commands.submit import jobs
from nli_dist.commands.submit.jobs import JobNotFound, JobStatus, wait_for_job

RUNNING = JobStatus("job", "running")


@pytest.fixture
def wait(monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0)

    def run(*replies):
        remaining = iter(replies)

        def status(name):
            if isinstance(reply := next(remaining), Exception):
                raise reply
            return reply

        return wait_for_job(SimpleNamespace(status=status), "job", lambda job: None)

    return run


def test_a_job_that_disappears_counts_as_stopped_even_after_an_outage(wait):
    assert wait(RUNNING, RunError("no answer"), JobNotFound("gone")) == JobStatus("job", "stopped", "It was deleted.")


@pytest.mark.parametrize("replies", [[JobNotFound("never there")], [RUNNING, InputError("There is no job token.")]])
def test_a_job_that_never_existed_and_any_other_refusal_are_errors(wait, replies):
    with pytest.raises(InputError):
        wait(*replies)
