"""Checkpoints that are not on the schedule of steps: after some time, and on SIGTERM."""

import signal
from unittest.mock import patch

import pytest

from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.loop import TrainingLoop
from tests.support.jobs import Recording, local_job, run_here

pytestmark = pytest.mark.usefixtures("process_group")


class Terminated(BaseException):
    pass


@pytest.fixture
def job(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(Recording, "seconds_between_reports", 0)  # so that there is a report after every step
    settings = [f"output_dir={tmp_path}", "train.checkpoint_every=1000", "train.keep_checkpoints=100"]
    return lambda *more: local_job(recipe, [*settings, *more])


def assert_ends_as(job, whole):
    for name in ("model/model.safetensors", "history.jsonl", "evaluations.jsonl"):
        assert (job.folder.root / name).read() == (whole / name).read_bytes(), name


@pytest.mark.parametrize(("settings", "expected"), [((), [18]), (("train.checkpoint_minutes=1e-9",), range(1, 19))])
def test_checkpoints_are_also_made_by_time_and_change_nothing(job, trained, settings, expected):
    run_here(run := job(*settings))
    assert Checkpoints(run.folder.checkpoints).steps() == list(expected)
    assert_ends_as(run, trained())


def test_sigterm_takes_effect_after_the_step_is_saved_and_the_run_resumes_exactly(job, trained):
    def terminate(*_):
        raise Terminated

    def signalled_in_step_7(loop, batches):
        if loop.state.step == 6:
            signal.raise_signal(signal.SIGTERM)
        return step(loop, batches)

    run, step, before = job(), TrainingLoop._step, signal.signal(signal.SIGTERM, terminate)
    try:
        with patch.object(TrainingLoop, "_step", signalled_in_step_7), pytest.raises(Terminated):
            run_here(run)
        assert signal.getsignal(signal.SIGTERM) is terminate
    finally:
        signal.signal(signal.SIGTERM, before)
    assert Checkpoints(run.folder.checkpoints).steps() == [7]
    run_here(run)
    assert_ends_as(run, trained())
