"""Workers and ZeRO stages change the speed, never the maths: real Ray Train, Ray Data and DeepSpeed against plain PyTorch."""

import sys
from contextlib import suppress
from dataclasses import replace

import pytest
import ray.cloudpickle
import torch

from nli_dist.data.corpus import column_matrix
from nli_dist.data.generated import generate
from nli_dist.data.order import Order
from nli_dist.data.tokens import Pairs
from nli_dist.methods import METHODS
from nli_dist.methods.base import Targets
from nli_dist.models.encoder import PaddedEncoder
from nli_dist.models.pretrained import Architecture
from nli_dist.runtime.cluster import connect
from nli_dist.storage import Location
from nli_dist.training.folder import RunFolder
from nli_dist.training.worker import fit_method, new_method, work
from nli_dist.workflows.planning import plan_run, resolve_config, with_keys
from tests.support import jobs
from tests.support.jobs import assert_same_weights, last_weights
from tests.support.tiny import write_rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]  # the first test waits for all the runs

WORKERS, STAGES = (1, 2, 3), (0, 1, 2, 3)
# 52 rows in batches of 25, 25 and 2: the last leaves one of three workers with no row, and a step spans the epoch's end.
SETTINGS = {
    "train.dropout": 0,
    "train.accumulate": 2,
    "train.max_steps": 5,
    "train.checkpoint_every": 100,
    "train.eval_every": 4,
    "train.warmup_steps": 1,
    "train.clip": 0.8,
}
MOVES = [(1, 3, 2), (2, 1, 4), (3, 2, None)]  # workers, ZeRO stage, and the step that it is cut off after


def plain_pytorch(job):
    """One process and no DeepSpeed, with Transformers' own forward pass and schedule."""
    import transformers

    settings = job.config.train
    method = new_method(job, Architecture.named(job.config.encoder, 0.0))
    method.encoder = PaddedEncoder(method.encoder.model, method.encoder.tokenizer, method.encoder.max_length)
    fit_method(method, job)
    exempt = {name for name, _ in method.named_parameters() if "bias" in name or "LayerNorm" in name}
    groups = [
        {"params": [p], "weight_decay": 0 if name in exempt else settings.weight_decay}
        for name, p in method.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=settings.lr)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, settings.warmup_steps, settings.max_steps)
    order, numbers = Order(job.train, settings.batch_size, job.config.seed), range(2 * settings.max_steps)
    batches, history = list(order.cut(jobs.local_stream(order, numbers), numbers)), []
    assert [len(batch) for batch in batches[:4]] == [25, 25, 2, 25]
    for step in range(settings.max_steps):
        loss = 0
        for table in batches[2 * step : 2 * step + 2]:
            artifacts = torch.tensor([table["length_difference"].to_pylist(), table["overlap"].to_pylist()]).T
            expert = torch.tensor(column_matrix(table["expert"])) if "expert" in table.column_names else None
            outputs = method.train()(method.encoder.pack(method.training_views(Pairs.from_table(table))))
            loss = (
                loss
                + method.losses(outputs, Targets(torch.tensor(table["label"].to_pylist()), artifacts, expert))["loss"]
                / 2
            )
        loss.backward()
        history.append((loss.item(), torch.nn.utils.clip_grad_norm_(method.parameters(), settings.clip).item()))
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return history, method.state_dict()


def run_cases(cases):
    from nli_dist.runtime.passes import stream_rows
    from nli_dist.runtime.worker import join_group

    group = join_group(threads=1)
    for job, last_step in cases["cases"]:
        # The stream knows nothing of stages, so each method and number of workers takes Ray Data's at one of them.
        stream = stream_rows if job.config.scale.zero_stage == 2 else jobs.local_stream
        with suppress(jobs.Crash):
            work(job, group, stream if last_step is None else jobs.crashing(stream, 2 * last_step))


@pytest.fixture(scope="module")
def runs(recipe, tmp_path_factory):
    """Every case, run by one worker group of each size."""
    root = tmp_path_factory.mktemp("parity")
    data = {
        "data.train": write_rows(root / "train.jsonl", generate(52, 0)),
        "data.test.two": write_rows(root / "two.jsonl", generate(2, 5)),
    }
    for module in (sys.modules[__name__], jobs):
        ray.cloudpickle.register_pickle_by_value(module)

    def variant(job, name, stage, **train):
        (root / name).mkdir(exist_ok=True)
        return replace(
            job,
            config=with_keys(job.config, {"scale.zero_stage": stage} | {f"train.{k}": v for k, v in train.items()}),
            folder=RunFolder(Location.of(root / name)),
        )

    with connect(Location.of(root / "ray.log"), max(WORKERS)):
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from nli_dist.runtime.placement import Placement
        from nli_dist.runtime.rendezvous import torch_config
        from nli_dist.workflows.preparing import prepare_job

        plans = {
            name: plan_run(resolve_config(recipe, SETTINGS | data | {"method.name": name, "output_dir": root / name}))
            for name in METHODS
        }
        prepared = {name: prepare_job(plan, Placement(1, False, 1, 1)) for name, plan in plans.items()}
        found = {}
        for workers, moved_stage, last_step in MOVES:
            cases = []
            for name, job in prepared.items():
                for stage in STAGES:
                    found[name, workers, stage] = variant(job, f"{name}-{workers}-{stage}", stage)
                    cases.append((found[name, workers, stage], None))
            for name, stage in (("moved", moved_stage), ("moved-again", (moved_stage + 2) % 4 if workers < 3 else 3)):
                found[name] = variant(prepared["multihead"], name, stage, checkpoint_every=2)
                cases.append((found[name], last_step))
            scaling, storage = ScalingConfig(num_workers=workers), RunConfig(storage_path=str(root / "ray"))
            TorchTrainer(
                run_cases,
                train_loop_config={"cases": cases},
                torch_config=torch_config(),
                scaling_config=scaling,
                run_config=storage,
            ).fit()
    return found, {name: plain_pytorch(job) for name, job in prepared.items()}


def assert_equals_plain(job, plain):
    history, weights = plain
    lines = job.folder.history.read()
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 5]
    assert [line["loss"] for line in lines] == pytest.approx([loss for loss, _ in history], rel=1e-4)
    assert [line["grad_norm"] for line in lines] == pytest.approx([norm for _, norm in history], rel=1e-4)
    # A key's bias has no true gradient, and Adam scales its rounding noise up.
    found, weights = ({k: v for k, v in each.items() if "key.bias" not in k} for each in (last_weights(job), weights))
    assert_same_weights(found, weights, atol=1e-4)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("method", METHODS)
def test_loss_gradient_norm_and_weights_equal_plain_pytorch(runs, method, workers, stage):
    assert_equals_plain(runs[0][method, workers, stage], runs[1][method])


def test_clipping_takes_part_in_some_steps_and_not_in_others(runs):
    assert {norm > SETTINGS["train.clip"] for history, _ in runs[1].values() for _, norm in history} == {True, False}


@pytest.mark.parametrize("name", ["moved", "moved-again"])
def test_a_run_resumes_on_other_workers_and_stages(runs, name):
    assert_equals_plain(runs[0][name], runs[1]["multihead"])


@pytest.mark.parametrize("method", METHODS)
def test_each_row_counts_once_on_any_number_of_workers(runs, method):
    def counts(job):
        sets = job.folder.metrics.read_json()["sets"]
        return job.folder.evaluations.read(), {name: (found["n"], found["confusion"]) for name, found in sets.items()}

    alone = counts(runs[0][method, 1, 0])
    assert {name: n for name, (n, _) in alone[1].items()} == {"validation": 131, "test": 97, "two": 2}
    for workers in WORKERS:
        for stage in STAGES:
            assert counts(runs[0][method, workers, stage]) == alone
