"""Workers and ZeRO stages change the speed, never the maths: real Ray Train, Ray Data and DeepSpeed against plain PyTorch."""

import sys
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import ray.cloudpickle
import torch

from nli_dist.cluster.connection import connect
from nli_dist.data.corpus import TOKENS, token_pairs
from nli_dist.data.sampler import Order
from nli_dist.data.synthetic import generate
from nli_dist.io.storage import Location
from nli_dist.methods import METHODS
from nli_dist.methods.targets import Targets
from nli_dist.models.encoder import PaddedEncoder
from nli_dist.run.folder import RunFolder
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config, with_keys
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.dynamics import Dynamics
from nli_dist.training.loop import read_rows_here
from nli_dist.training.setup import fit_initial_state, new_method
from tests.support import jobs, stages
from tests.support.jobs import assert_same_weights, last_weights, work
from tests.support.own import claims, example, two_way
from tests.support.suites import write_suite
from tests.support.tiny import write_rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]  # the first test waits for all the runs

STAGES = {1: [0], 2: [0, 1, 2, 3], 3: [0, 1, 2, 3]}  # by workers: one fp32 worker runs every stage as stage 0
LAYOUTS = [(workers, stage) for workers in STAGES for stage in STAGES[workers]]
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
CUT_AFTER = {1: 2, 2: 4, 3: None}  # by workers, the step that a moved run is cut off after
MOVES = {
    "moved": {1: 0, 2: 1, 3: 2},
    "moved-again": {1: 0, 2: 3, 3: 0},
    "moved-to-3": {1: 0, 2: 2, 3: 3},
    "3-to-3": {1: 0, 2: 3, 3: 3},
}  # its stages
RESUMED_STAGES = (2, 3)
# Beside each method: weighted sets with two-way rows, a user's method that goes on from a run, and derived rows.
KINDS = [*METHODS, "mixed", "own", "derived"]
RESUMED = ("derived", "mixed", "own", "distill", "group_dro")
CALIBRATED = "multihead"  # Only its temperatures are compared, so the other kinds fit none.
# Each dataset costs a process, and the feed knows nothing of methods or stages. So Ray Data feeds only the runs in these
# folders, which have every type of column and every kind of resume. In the others, each worker reads for itself.
FED_BY_RAY_DATA = ("derived-1-0", "derived-2-2", "derived-3-2", "mixed-3-2", "own-2-2", "moved", "broken-derived-2")


def plain_pytorch(job):
    """One process and no DeepSpeed, with Transformers' own forward pass and schedule."""
    import transformers

    settings = job.config.train
    method = new_method(job, job.origin.architecture(0.0))
    method.encoder = PaddedEncoder(method.encoder.model, method.encoder.tokenizer, method.encoder.max_length)
    fit_initial_state(method, job)
    exempt = {name for name, _ in method.named_parameters() if "bias" in name or "LayerNorm" in name}
    groups = [
        {"params": [p], "weight_decay": 0 if name in exempt else settings.weight_decay}
        for name, p in method.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=settings.lr)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, settings.warmup_steps, settings.max_steps)
    order, numbers = Order(job.train, settings.batch_size, job.config.seed), range(2 * settings.max_steps)
    batches, history = list(order.cut(read_rows_here(order, numbers), numbers)), []
    assert [len(batch) for batch in batches[:4]] == [25, 25, 2, 25]
    for step in range(settings.max_steps):
        loss = 0
        for table in batches[2 * step : 2 * step + 2]:
            columns = {
                name: torch.tensor(table[name].to_pylist())
                for name in table.column_names
                if name not in (*TOKENS, "id")
            }
            targets = Targets(columns.pop("label"), columns, step + 1, settings.max_steps)
            outputs = method.train()(method.encoder.pack(method.training_views(token_pairs(table))))
            loss = loss + method.losses(outputs, targets)["loss"] / 2
        loss.backward()
        history.append((loss.item(), torch.nn.utils.clip_grad_norm_(method.parameters(), settings.clip).item()))
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return history, method.state_dict()


def run_cases(cases):
    import ray.train

    from nli_dist.cluster.ingest import ShardStream
    from nli_dist.cluster.worker import join_group

    group = join_group(threads=1)
    for number, (job, last_step) in enumerate(cases["cases"]):
        is_fed = job.folder.root.name in FED_BY_RAY_DATA
        stream = ShardStream(ray.train.get_dataset_shard(str(number))) if is_fed else read_rows_here
        with stages.stages_taken() as taken, suppress(jobs.Crash):
            work(job, group, stream if last_step is None else jobs.crashing(stream, 2 * last_step))
        assert taken == [job.config.scale.zero_stage]


def datasets_of(cases, workers):
    """Return the datasets of the cases that Ray Data feeds. Each starts at the checkpoint that its case will find."""
    from nli_dist.cluster.ingest import training_dataset

    datasets, saved = {}, {}
    for number, (job, last_step) in enumerate(cases):
        if (name := job.folder.root.name) in FED_BY_RAY_DATA:
            first_step = saved.get(name, max(Checkpoints(job.folder.checkpoints).steps(), default=0))
            order = Order(job.train, job.config.train.batch_size, job.config.seed, workers=workers)
            last_step = last_step or job.schedule.steps
            datasets[str(number)] = training_dataset(order, range(2 * first_step, 2 * last_step))
            saved[name] = last_step - last_step % job.config.train.checkpoint_every
    return datasets


@pytest.fixture(scope="module")
def runs(recipe, trained, tmp_path_factory):
    """Every case, run by one worker group of each size."""
    root = tmp_path_factory.mktemp("parity")
    data = {
        "data.train": write_rows(root / "train.jsonl", generate(52, 0)),
        "data.test.two": write_rows(root / "two.jsonl", generate(2, 5)),
    }
    sets = [write_rows(root / "some.jsonl", generate(22, 0)), claims(root, 10) | {"repeat": 2}, two_way(root, 10, 1)]
    mixed = {"data.train": sets, "train.class_weights": "balanced"}
    (root / "forgiving.py").write_text(example("forgiving.py"))
    from_a_file = {"method.name": "forgiving:Forgiving", "train.init_from": trained()}
    for module in (sys.modules[__name__], jobs, stages):
        ray.cloudpickle.register_pickle_by_value(module)

    def variant(job, name, stage, **train):
        (root / name).mkdir(exist_ok=True)
        keys = {"scale.zero_stage": stage, "debias.calibrate": job is prepared[CALIBRATED]}
        return replace(
            job,
            config=with_keys(job.config, keys | {f"train.{k}": v for k, v in train.items()}),
            folder=RunFolder(Location.of(root / name)),
        )

    with connect(Location.of(root / "ray.log"), max(STAGES)):
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from nli_dist.cluster.backend import RayBackend
        from nli_dist.cluster.ingest import data_config
        from nli_dist.cluster.placement import Placement
        from nli_dist.cluster.rendezvous import torch_config
        from nli_dist.cluster.user_code import shipped_methods
        from nli_dist.run.execute import prepare_run

        sys.path.append(str(root))  # only now, so that the workers cannot import the user's file
        taught = {"method.teacher": trained("debias={rule: expert, strength: 0.5}")}
        chosen = {name: {"method.name": name} | (taught if name in ("distill", "conf_reg") else {}) for name in METHODS}
        chosen["ldcrn"] |= {"data.validation_suite": write_suite(root / "suite")}
        # 26 rows, 14 twins and 12 near premises make the same 52.
        chosen["derived"] = {
            "method.name": "ldcrn",
            "data.train": write_rows(root / "half.jsonl", generate(26, 0)),
            "data.augment": {"word_order": 0.54, "near_premise": 0.46, "teacher": trained()},
        }
        plans = {
            name: plan_run(resolve_config(recipe, SETTINGS | data | chosen[name] | {"output_dir": root / name}))
            for name in chosen
        }
        for name, own in (("mixed", {"method.name": "multihead"}), ("own", from_a_file)):
            plans[name] = plan_run(resolve_config(recipe, SETTINGS | data | mixed | own | {"output_dir": root / name}))
        prepared = {
            name: replace(prepare_run(plan, RayBackend(Placement(1, False, 1, 1))), shipped=shipped_methods())
            for name, plan in plans.items()
        }
        found = {}
        for workers, last_step in CUT_AFTER.items():
            cases = []
            for name, job in prepared.items():
                for stage in STAGES[workers]:
                    found[name, workers, stage] = variant(job, f"{name}-{workers}-{stage}", stage)
                    cases.append((found[name, workers, stage], None))
            for name, route in MOVES.items():
                found[name] = variant(prepared["multihead"], name, route[workers], checkpoint_every=2)
                cases.append((found[name], last_step))
            for kind, stage in product(RESUMED, RESUMED_STAGES) if workers == 2 else ():
                whole, broken = found["dropout", kind, stage] = [
                    variant(prepared[kind], f"{name}-{kind}-{stage}", stage, checkpoint_every=2, dropout=0.1)
                    for name in ("whole", "broken")
                ]
                cases += [(whole, None), (broken, 3), (broken, None)]
            scaling, storage = ScalingConfig(num_workers=workers), RunConfig(storage_path=str(root / "ray"))
            TorchTrainer(
                run_cases,
                train_loop_config={"cases": cases},
                datasets=datasets_of(cases, workers),
                dataset_config=data_config(workers),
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


@pytest.mark.parametrize(("workers", "stage"), LAYOUTS)
@pytest.mark.parametrize("method", KINDS)
def test_loss_gradient_norm_and_weights_equal_plain_pytorch(runs, method, workers, stage):
    assert_equals_plain(runs[0][method, workers, stage], runs[1][method])


def test_clipping_takes_part_in_some_steps_and_not_in_others(runs):
    assert {norm > SETTINGS["train.clip"] for history, _ in runs[1].values() for _, norm in history} == {True, False}


@pytest.mark.parametrize("name", MOVES)
def test_a_run_resumes_on_other_workers_and_stages(runs, name):
    assert_equals_plain(runs[0][name], runs[1]["multihead"])


@pytest.mark.parametrize("stage", RESUMED_STAGES)
@pytest.mark.parametrize("kind", RESUMED)
def test_two_workers_resume_exactly_with_dropout_on(runs, kind, stage):
    whole, broken = runs[0]["dropout", kind, stage]
    assert broken.folder.history.read() == whole.folder.history.read()
    assert whole.folder.history.read() != runs[0][kind, 2, stage].folder.history.read()  # dropout took part
    assert_same_weights(last_weights(broken), last_weights(whole))


@pytest.mark.parametrize("method", KINDS)
def test_each_row_counts_once_on_any_number_of_workers(runs, method):
    def counts(job):
        metrics = job.folder.metrics.read_json()
        sets = {name: (found["n"], found["confusion"]) for name, found in metrics["sets"].items()}
        return job.folder.evaluations.read(), sets, [suite["mean"] for suite in metrics.get("suites", {}).values()]

    alone = counts(runs[0][method, 1, 0])
    assert {name: n for name, (n, _) in alone[1].items()} == {"validation": 131, "test": 97, "two": 2}
    for workers, stage in LAYOUTS[1:]:
        assert counts(runs[0][method, workers, stage]) == alone


def test_dynamics_and_temperature_are_the_same_on_any_workers_and_across_a_resume(runs):
    first = runs[0]["multihead", 1, 0].folder
    alone, temperature = Dynamics.read(first), first.metrics.read_json()["temperature"]
    assert alone.sums[:, 0].sum() == 3 * 52 + 25
    for job in [*(runs[0]["multihead", *layout] for layout in LAYOUTS[1:]), *(runs[0][name] for name in MOVES)]:
        found = Dynamics.read(job.folder)
        assert np.array_equal(found.keys, alone.keys)
        np.testing.assert_allclose(found.sums, alone.sums, atol=1e-3)
        assert job.folder.metrics.read_json()["temperature"] == pytest.approx(temperature, rel=0.02)


def test_at_stage_3_each_worker_saves_its_own_share(runs):
    checkpoint = runs[0]["baseline", 3, 3].folder.checkpoints / "step-000000005"
    names = {file.name for file in checkpoint.children()}
    assert {f"{kind}.{rank}-of-3.safetensors" for kind in ("weights", "optimizer") for rank in range(3)} <= names
    assert "weights.safetensors" not in names
