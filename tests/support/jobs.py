"""Training jobs without a cluster: the product's own loop and DeepSpeed, with Ray Data's passes run in this process."""

from unittest.mock import patch

import numpy as np
import torch

from nli_dist.run.execute import prepare_run
from nli_dist.run.identity import claim
from nli_dist.run.local_backend import LocalBackend
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.loop import read_rows_here
from nli_dist.training.process_group import Group
from nli_dist.training.worker import train_worker

ALONE = Group(0, 1, torch.device("cpu"))


class Crash(Exception):
    pass


def local_job(recipe, overrides):
    """The product's own plan and stages. The folder is claimed, as `train` claims it."""
    plan = plan_run(resolve_config(recipe, overrides))
    claim(plan.folder, plan.config, plan.fingerprints, plan.run_format)
    return prepare_here(plan)


def prepare_here(plan):
    return prepare_run(plan, InThisGroup())


class InThisGroup(LocalBackend):
    """Inner runs train as `run_here` does, with the tests' one thread."""

    def train(self, run, emit):
        run_here(run)


class Recording:
    """A channel that keeps the events that a worker reports."""

    seconds_between_reports = 1.0

    def __init__(self):
        self.events = []

    def report(self, events):
        self.events += events

    def is_preempted(self):
        return False

    def check_open(self):
        pass


def work(job, group, stream):
    with patch("gc.collect"):  # A tiny run has no memory to free, and full collections would take most of its time.
        train_worker(job, group, stream, channel=Recording())


def crashing(stream, batch):
    """A stream that fails when the loop asks for that batch."""

    def cut_short(order, batches):
        yield from stream(order, range(batches.start, batch))
        raise Crash

    return cut_short


def run_here(job, stream=read_rows_here):
    work(job, ALONE, stream)
    return job.folder.metrics.read_json()


def last_weights(job):
    from nli_dist.training.checkpoint.store import Checkpoints

    checkpoints = Checkpoints(job.folder.checkpoints)
    return dict(checkpoints.load(checkpoints.steps()[-1]).weights)


def assert_same_weights(found, expected, atol=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=atol, err_msg=name)
