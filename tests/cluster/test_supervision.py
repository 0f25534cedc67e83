"""When the driver gives up on a run, and how its log reaches a bucket."""

import logging
from types import SimpleNamespace

import pytest

from nli_dist import RunError
from nli_dist.cluster import ray_log, supervision
from nli_dist.cluster.supervision import FailureCount, StallWatch
from nli_dist.config.schema import Config
from nli_dist.io.storage import Location
from nli_dist.run.events import PhaseStarted, StepsTaken, Waiting
from nli_dist.run.folder import RunFolder
from tests.support.commands import wait_for


def test_failures_count_only_while_no_new_checkpoint_is_saved(tmp_path):
    folder, config = (
        RunFolder(Location.of(tmp_path)),
        Config.parse({"data": {"train": "-"}, "scale": {"max_failures": 2}}),
    )
    failures = FailureCount(SimpleNamespace(folder=folder, config=config))
    for step in range(1, 6):
        (folder.checkpoints / f"step-{step:09d}/state.json").write(b"{}")
        assert [failures.add("lost"), failures.add("lost")] == ["restart 1 of 2", "restart 2 of 2"]
    with pytest.raises(RunError, match=r"failed 3 times with no new checkpoint in between.*The last cause: the disk"):
        failures.add("the disk")


@pytest.fixture
def watch(monkeypatch):
    """Return a function that shows a `StallWatch` of 600 seconds an event at a given time, and returns its warnings."""
    notices = []
    callback = StallWatch(600, notices.append)

    def show(seconds, event=None):
        monkeypatch.setattr(supervision, "time", SimpleNamespace(monotonic=lambda: seconds))
        callback(event or Waiting())
        return [notice.text for notice in notices]

    return show


def at_step(step, goes_on=True):
    return StepsTaken("training", step, 100, None, None, goes_on)


def test_a_run_that_makes_no_step_says_so_once_and_then_gives_up(watch):
    watch(0, at_step(7))
    assert watch(99) == []
    warning = (
        "The workers have made no step for 101 seconds after step 7. The run gives up after scale.stall_seconds=600."
    )
    assert watch(101) == watch(599) == [warning]
    with pytest.raises(RunError, match="no step for 601 seconds after step 7"):
        watch(601)


def test_a_model_that_never_loads_is_a_stall_too(watch):
    watch(0, PhaseStarted("loading the model"))
    with pytest.raises(RunError, match="no step for 601 seconds"):
        watch(601)


def test_slow_steps_and_a_long_validation_are_no_stall(watch):
    for step in range(20):
        watch(90 * step, at_step(step))
        watch(90 * step + 89)
    watch(1800, at_step(20, goes_on=False))
    assert watch(100_000) == []


@pytest.mark.slow
def test_a_log_in_a_bucket_grows_while_the_job_runs_and_keeps_earlier_attempts(s3, monkeypatch):
    monkeypatch.setattr(ray_log, "_UPLOAD_SECONDS", 0.05)
    (log := s3 / "ray.log").write(b"the first attempt\n")
    with ray_log.open_ray_log(log):
        print("from Ray")
        logging.getLogger("nli_dist").warning("from nli-dist")
        wait_for(lambda: b"from nli-dist" in log.read(), 30)
        print("the end")
    assert log.read() == b"the first attempt\nfrom Ray\nfrom nli-dist\nthe end\n"
