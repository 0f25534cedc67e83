"""Training jobs without a cluster: the product's own loop and DeepSpeed, with Ray Data's passes run in this process."""

import numpy as np
import torch

from nli_dist.data.cache import Shards, write_shard
from nli_dist.data.corpus import STATISTICS, Corpus, matrix_column, tokenise
from nli_dist.inference.saved import SavedExpert
from nli_dist.labels import align
from nli_dist.models.fitting import fit_expert
from nli_dist.training.group import Group
from nli_dist.training.job import Job
from nli_dist.training.worker import work
from nli_dist.workflows.planning import plan_run, resolve_config

ALONE = Group(0, 1, torch.device("cpu"))


class Crash(Exception):
    pass


def local_job(recipe, overrides):
    import pyarrow as pa

    plan = plan_run(resolve_config(recipe, overrides))
    expert = SavedExpert("hypothesis", fit_expert("hypothesis", plan.train, plan.labels, 0, plan.cache))

    def corpus(rows):
        folder, total = plan.cache.root / "local" / f"{rows.key}-{plan.tokenizer.fingerprint}", None
        for index, text in enumerate(rows.shards):
            table, statistics = tokenise(text, plan.tokenizer, align(plan.labels, rows.label_counts))
            write_shard(folder, index, table)
            write_shard(
                folder / "expert", index, pa.table({"expert": matrix_column(expert.predictions().load()(text))})
            )
            if total:
                statistics += total
            total = statistics
        (folder / STATISTICS).write_json(total.to_json())
        return Corpus(rows, Shards(folder, rows.shards.sizes), (Shards(folder / "expert", rows.shards.sizes),))

    plan.folder.root.filesystem.create_dir(plan.folder.root.path)
    return Job(
        plan.config,
        plan.folder,
        plan.labels,
        corpus(plan.train),
        corpus(plan.validation),
        plan.tests,
        expert,
        plan.earlier_model,
    )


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
    from nli_dist.training.checkpoints import Checkpoints

    checkpoints = Checkpoints(job.folder.checkpoints)
    return checkpoints.load(checkpoints.steps()[-1]).weights


def assert_same_weights(found, expected, atol=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=atol, err_msg=name)
