"""Training jobs without a cluster: the product's own loop and DeepSpeed, with Ray Data's passes run in this process."""

import numpy as np
import torch

from nli_dist.data.stages.workspace import map_here
from nli_dist.run.identity import claim
from nli_dist.run.plan import plan_run
from nli_dist.run.preparation import prepare
from nli_dist.run.settings import resolve_config
from nli_dist.training.process_group import Group
from nli_dist.training.worker import work

ALONE = Group(0, 1, torch.device("cpu"))


class Crash(Exception):
    pass


def local_job(recipe, overrides):
    """The product's own plan and stages. The folder is claimed, as `train` claims it."""
    plan = plan_run(resolve_config(recipe, overrides))
    claim(plan.folder, plan.config, plan.fingerprints, plan.run_format)
    return prepare(plan, map_here, run_here)


def local_stream(order, batches):
    return (order.read([window]) for window in order.windows(batches))


def crashing(stream, batch):
    """A stream that fails when the loop asks for that batch."""

    def cut_short(order, batches):
        yield from stream(order, range(batches.start, batch))
        raise Crash

    return cut_short


def run_here(job, stream=local_stream):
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
