"""The engine on real DeepSpeed against plain fp32 PyTorch, at every stage and precision, on one worker and on two.

Each `check_` function runs on every worker. One pair of processes runs them all, since starting one takes seconds.
"""

import math
import tempfile
import traceback
import weakref
from contextlib import contextmanager
from dataclasses import replace
from gc import collect  # by its own name, since `fp16_on_any_cpu` patches it
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nli_dist.config.schema import Config
from nli_dist.errors import Diverged, InputError
from nli_dist.io.storage import Location
from nli_dist.training.checkpoint.shards import StoredTensors, write_tensors
from nli_dist.training.checkpoint.store import load_stored
from nli_dist.training.deepspeed_adapter import import_deepspeed
from nli_dist.training.engine import Engine
from nli_dist.training.precision import choose_precision
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from tests.support.workers import on_two_workers

ALONE = Group(0, 1, torch.device("cpu"))
ROWS, ACCUMULATE, LR, DECAY = 7, 2, 1e-3, 0.05
TOLERANCE = {"fp32": 1e-5, "fp16": 5e-3, "bf16": 4e-2}


class Case(NamedTuple):
    precision: str
    stage: int
    offload: bool = False

    def __str__(self):
        return f"{self.precision}-stage{self.stage}" + "-offload" * self.offload


CASES = [
    Case(precision, stage, offload)
    for precision in TOLERANCE
    for stage in range(4)
    for offload in (False, True)
    if stage or not offload
]


class Net(nn.Module):
    """It has one of each thing that a user's method may have."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.frozen = nn.Linear(5, 5).requires_grad_(False)
        self.first, self.tied, self.sometimes, self.head = (nn.Linear(5, width) for width in (5, 5, 5, 3))
        self.tied.weight = self.first.weight
        self.dropout = nn.Dropout(dropout)
        self.log_temperature = nn.Parameter(torch.tensor(0.1))
        self.penalised = nn.ParameterList([torch.randn(3)])  # in a module that is never called
        self.average = nn.Buffer(torch.full((3,), 1 / 3))
        self.count = nn.Buffer(torch.tensor(2**40 + 1))
        self.queue = nn.Buffer(torch.zeros(0, 3))
        self.replaced = nn.Buffer(torch.zeros(3))
        self.lowest = nn.Buffer(torch.tensor(math.inf))

    def forward(self, batch):
        values, number = batch
        values = self.tied(self.first(self.frozen(values.to(self.log_temperature.dtype))).tanh())
        if number in (0, 5):  # a step's first batch only, then neither, then its last only
            values = values + self.sometimes(values)
        if self.training:
            self.replaced = self.replaced.to(values.dtype) + 0.125
        return {"logits": self.head(self.dropout(values))}

    def loss(self, logits, labels):
        mean = logits.detach().mean(0)
        self.average.lerp_(mean, 0.01)
        self.count += len(labels)
        self.queue = torch.cat([self.queue, mean[None]]).T.contiguous().T
        self.register_buffer("late", getattr(self, "late", 0) + mean)
        shifted = logits / self.log_temperature.float().exp() + self.average + self.queue.mean(0) + self.late / 10
        penalty = self.head.weight.float().square().sum() + self.penalised[0].float().square().sum()
        return nn.functional.cross_entropy(shifted, labels) + logits.var(0).sum() / 10 + penalty / 20


def batch(number):
    generator = torch.Generator().manual_seed(number)
    return torch.randn(ROWS, 5, generator=generator), torch.randint(3, (ROWS,), generator=generator)


def configured(sections):
    return Config.model_validate({"data": {"train": "never-read.jsonl"}, **sections})


def start(net, case, group, resumed=None, clip=1.0, stored=None):
    scale = {"offload_optimizer": case.offload}
    train = {"batch_size": ROWS, "accumulate": ACCUMULATE, "clip": clip, "weight_decay": DECAY}
    config = configured({"scale": scale, "train": train})
    engine = Engine(net, config, case.precision, case.stage, group, resumed, stored=stored)
    engine.set_lr(LR)
    return engine


def step(engine, net, group, index, factor=1.0):
    for number in range(ACCUMULATE * index, ACCUMULATE * (index + 1)):
        values, labels = batch(number)
        torch.manual_seed(number * group.size + group.rank)
        whole = group.whole_batch(engine((values[group.rank :: group.size], number)), ROWS)
        norm = engine.learn(net.loss(whole["logits"], labels) * factor)
    return float(norm)


def snapshot(engine, group):
    """The weights, after a trip through safetensors, and the optimizer's state, on every worker."""
    weights, optimizer = engine.weights(), engine.optimizer_state()
    weights, moments = (whole(engine, own, group) for own in (weights, optimizer.moments))
    return weights, replace(optimizer, moments=moments)


def whole(engine, own, group):
    with tempfile.TemporaryDirectory() as folder:
        everyones = group.gather(engine.as_shard({name: tensor.clone() for name, tensor in own.items()}))
        files = {}
        for content in everyones if engine.is_sharded else [everyones[0].tensors]:
            files |= write_tensors(Location.of(folder), "tensors", content)
        return dict(StoredTensors(Location.of(folder), files))


def resume(saved, case, group, dropout=0.0, clip=1.0):
    net = Net(dropout)
    load_stored(net, saved[0], set(), only_buffers=case.stage == 3)
    return start(net, case, group, saved[1], clip, saved[0] if case.stage == 3 else None), net


def plain_pytorch(steps, clip):
    """Each step's gradient norm and first moments, and the last weights."""
    net, history = Net(), []
    trained = {name: p for name, p in net.named_parameters() if p.requires_grad}
    adamw = torch.optim.AdamW([{"params": [p], "weight_decay": DECAY * (p.ndim > 1)} for p in trained.values()], LR)
    for index in range(steps):
        for parameter in trained.values():
            parameter.grad = torch.zeros_like(parameter)
        for number in range(ACCUMULATE * index, ACCUMULATE * (index + 1)):
            values, labels = batch(number)
            (net.loss(net((values, number))["logits"], labels) / ACCUMULATE).backward()
        norm = nn.utils.clip_grad_norm_(trained.values(), clip or math.inf)
        adamw.step()
        history.append((float(norm), {name: adamw.state[p]["exp_avg"].clone() for name, p in trained.items()}))
    return history, net.state_dict()


def assert_same_gradient(norm, optimizer, expected, case):
    expected_norm, moments = expected
    tolerance = TOLERANCE[case.precision]
    assert norm == pytest.approx(expected_norm, rel=tolerance)
    assert optimizer.moments.keys() == {f"{kind}/{name}" for kind in ("exp_avg", "exp_avg_sq") for name in moments}
    for name, moment in moments.items():
        assert (optimizer.moments[f"exp_avg/{name}"] - moment).norm() <= 2 * tolerance * moment.norm(), name


def check_gradients_and_weights_are_plain_pytorchs(case, group):
    for clip in (0.05, 100.0):
        history, expected = plain_pytorch(3, clip)
        assert all(0.05 < norm < 100 for norm, _ in history)
        net = Net()
        engine = start(net, case, group, clip=clip)
        for index in range(3):
            norm = step(engine, net, group, index)
            weights, optimizer = snapshot(engine, group)
            assert_same_gradient(norm, optimizer, history[index], case)
        assert_close(weights, dict(expected), rtol=0, atol=TOLERANCE[case.precision])  # names and types too
        for name in ("frozen.weight", "frozen.bias", "count", "replaced"):
            assert torch.equal(weights[name], expected[name])
        assert torch.equal(weights["tied.weight"], weights["first.weight"])
        assert not torch.equal(weights["tied.weight"], Net().tied.weight)
        assert {name: buffer.dtype for name, buffer in net.named_buffers() if buffer.dtype != torch.float32} == {
            "count": torch.int64
        }


def check_a_resume_is_exact_with_dropout(case, group):
    net = Net(dropout=0.3)
    engine = start(net, case, group)
    factors = [1.0, 1e4 if case.precision == "fp16" else 1.0, 1.0, 1.0]  # fp16 overflows before the checkpoint
    for index in (0, 1):
        step(engine, net, group, index, factors[index])
    saved = snapshot(engine, group)
    ends = []
    for each, its_net in ((engine, net), resume(saved, case, group, dropout=0.3)):
        norms = [step(each, its_net, group, index) for index in (2, 3)]
        weights, optimizer = snapshot(each, group)
        ends.append(((norms, optimizer.updates, optimizer.loss_scaler), weights | optimizer.moments))
    assert ends[0][0] == ends[1][0]
    assert_close(ends[1][1], ends[0][1], rtol=0, atol=0)


def check_a_gradient_that_is_not_finite_is_never_applied_in_silence(case, group):
    net = Net()
    engine = start(net, case, group)
    step(engine, net, group, 0)
    before = snapshot(engine, group)
    if case.precision != "fp16":
        with pytest.raises(Diverged, match=r"Training diverged.* step 2\."):
            step(engine, net, group, 1, math.inf)
            snapshot(engine, group)
        return
    assert step(engine, net, group, 1, 1e4) == math.inf
    weights, optimizer = snapshot(engine, group)
    assert (optimizer.updates, optimizer.loss_scaler) == (
        1,
        {"cur_scale": 2**15, "cur_iter": 2, "last_overflow_iter": 1},
    )
    assert_close(optimizer.moments, before[1].moments, rtol=0, atol=0)
    assert all(torch.equal(weights[name], before[0][name]) for name, _ in net.named_parameters())
    assert math.isfinite(step(engine, net, group, 2)) and engine.optimizer_state().updates == 2


def check_the_step_that_doubles_the_loss_scale_has_the_right_gradient(case, group):
    weights, optimizer = snapshot(start(Net(), case, group), group)
    released = {"cur_scale": 256.0, "cur_iter": 1003, "last_overflow_iter": 3, "cur_hysteresis": 1}
    engine, net = resume((weights, replace(optimizer, loss_scaler=released)), case, group, clip=0.0)
    for index, expected in enumerate(plain_pytorch(2, 0.0)[0]):
        norm, optimizer = step(engine, net, group, index), snapshot(engine, group)[1]
        assert_same_gradient(norm, optimizer, expected, case)
        assert optimizer.loss_scaler["cur_scale"] == 512


def check_large_parameters_and_an_empty_group(case, group):
    """Stage 3 keeps only small parameters whole. Here none is exempt from decay."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(301, 333).requires_grad_(False), nn.Linear(333, 301, bias=False))
    first = {name: value.clone() for name, value in net.state_dict().items()}
    engine = start(net, case, group)

    def loss():
        return group.whole_batch({"out": engine(torch.arange(group.rank, ROWS, group.size))}, ROWS)["out"].mean()

    for _ in range(2 * ACCUMULATE):
        engine.learn(loss())
    weights = snapshot(engine, group)[0]
    assert torch.equal(weights["0.weight"], first["0.weight"]) and not torch.equal(
        weights["1.weight"], first["1.weight"]
    )
    if case.stage == 3:
        with pytest.raises(InputError, match=r"reads 1\.weight.*zero_stage=2"):
            engine.learn(loss() + net[1].weight.float().square().sum())


def check_stage_3_needs_only_the_first_workers_values(case, group):
    net = Net()
    for parameter in () if group.leads else net.parameters():
        parameter.data.fill_(math.nan)
    engine = start(net, case, group)
    assert_close(snapshot(engine, group)[0], dict(Net().state_dict()), rtol=0, atol=0)
    assert step(engine, net, group, 0) == pytest.approx(plain_pytorch(1, 1.0)[0][0][0], rel=TOLERANCE[case.precision])
    assert engine.weights()["first.weight"].numel() <= -(-25 // group.size)


def check_a_large_model_is_saved_in_shards_at_every_stage(case, group):
    ends = []
    for most in (10, 10**9):
        net = Net()
        with patch("nli_dist.training.engine.GATHERED_VALUES", most):
            engine = start(net, case, group)
        assert engine.is_sharded == (most == 10 and group.size > 1)
        step(engine, net, group, 0)
        weights, optimizer = snapshot(engine, group)
        ends.append(weights | optimizer.moments)
    assert_close(*ends, rtol=0, atol=0)


def check_a_closed_engine_frees_the_optimizers_state(case, group):
    net = Net()
    engine = start(net, case, group)
    step(engine, net, group, 0)
    moments = [weakref.ref(state["exp_avg"]) for state in engine._adamw.state.values()]
    engine.close()
    del engine, net
    collect()
    assert moments and all(moment() is None for moment in moments)


def check_a_column_comes_in_the_order_of_the_batch(case, group):
    for column in (["007", None, "é", 4, "e"], ["alone"]):
        assert group.whole_column(column[group.rank :: group.size], len(column)) == column


def check_workers_with_mixed_cpus_take_one_precision(case, group):
    for native, expected in ((True, "bf16"), (group.rank != group.size - 1, "fp32")):
        with patch("nli_dist.training.precision.has_native_bf16", return_value=native):
            assert choose_precision("auto", None, State(), group) == expected


def check_no_batch_waits_for_the_device_to_be_timed(case, group):
    net, timer = Net(), import_deepspeed(group.device).utils.timer.ThroughputTimer
    engine = start(net, case, group)
    with patch.object(timer, "_synchronize") as waits:
        for index in range(4):  # the timer starts at the third step
            step(engine, net, group, index)
    assert not waits.called


CHECKS = {
    check.__name__.removeprefix("check_") + f"-{case}": (check, case)
    for check, cases in {
        check_gradients_and_weights_are_plain_pytorchs: CASES,
        check_a_resume_is_exact_with_dropout: CASES,
        check_a_gradient_that_is_not_finite_is_never_applied_in_silence: CASES,
        check_the_step_that_doubles_the_loss_scale_has_the_right_gradient: [c for c in CASES if c.precision == "fp16"],
        check_large_parameters_and_an_empty_group: [c for c in CASES if c.precision == "bf16" and not c.offload],
        check_stage_3_needs_only_the_first_workers_values: [Case("fp32", 3), Case("bf16", 3)],
        check_a_large_model_is_saved_in_shards_at_every_stage: [Case("fp32", 0), Case("bf16", 0), Case("bf16", 2)],
        check_a_closed_engine_frees_the_optimizers_state: [Case("fp32", 2), Case("fp32", 3)],
        check_a_column_comes_in_the_order_of_the_batch: CASES[:1],
        check_workers_with_mixed_cpus_take_one_precision: CASES[:1],
        check_no_batch_waits_for_the_device_to_be_timed: CASES[:1],
    }.items()
    for case in cases
}


@contextmanager
def fp16_on_any_cpu():
    """DeepSpeed asks for fp16 instructions, which only make it faster. Stage 3's full collections are only slow."""
    accelerator = import_deepspeed(ALONE.device).accelerator.get_accelerator()
    with patch.object(accelerator, "is_fp16_supported", return_value=True), patch("gc.collect"):
        yield


def run_every_check(group):
    """Each check's traceback, or None if it passed."""
    outcomes = {}
    with fp16_on_any_cpu():
        for name, (check, case) in CHECKS.items():
            try:
                outcomes[name] = check(case, group)
            except (Exception, pytest.fail.Exception):
                outcomes[name] = traceback.format_exc()
    return outcomes


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    return on_two_workers(tmp_path_factory.mktemp("workers"), run_every_check)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKS)
def test_on_two_workers(two_workers, name):
    for outcomes in two_workers:
        assert outcomes[name] is None, outcomes[name]


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if case.stage else [])
        for name, (_, case) in CHECKS.items()
        if case.offload or not case.stage  # the others would run at stage 0 too
    ],
)
def test_on_one_worker(name):
    check, case = CHECKS[name]
    with fp16_on_any_cpu():
        check(case, ALONE)


@pytest.mark.usefixtures("process_group")
class TestUnusualMethods:
    def test_a_frozen_parameter_that_the_method_changes_is_saved_as_it_is_then(self):
        net = Net()
        engine = start(net, Case("bf16", 0), ALONE)
        net.frozen.bias.fill_(0.5)
        assert_close(engine.weights()["frozen.bias"], torch.full((5,), 0.5), rtol=0, atol=0)

    def test_changing_a_frozen_parameter_is_refused_at_stage_3(self):
        net = Net()
        with fp16_on_any_cpu():
            engine = start(net, Case("bf16", 3, offload=True), ALONE)
        net.frozen.bias.fill_(0.5)
        with pytest.raises(InputError, match="changes a frozen parameter"):
            engine.weights()

    def test_freezing_everything_or_unfreezing_later_is_refused(self):
        with pytest.raises(InputError, match="nothing to train"):
            start(Net().requires_grad_(False), Case("fp32", 0), ALONE)
        net = Net()
        engine = start(net, Case("fp32", 0), ALONE)
        net.frozen.bias.requires_grad_()
        with pytest.raises(InputError, match=r"unfroze frozen\.bias"):
            engine.weights()

    def test_a_gradient_that_overflows_fp16_at_every_scale_stops_the_run(self):
        net = Net()
        with fp16_on_any_cpu(), pytest.raises(Diverged, match="overflows fp16 at step 17"):  # after 16 halvings
            engine = start(net, Case("fp16", 0), ALONE)
            for index in range(20):
                step(engine, net, ALONE, index, 1e9)
