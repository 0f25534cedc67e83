"""Training on two workers that each have a pretend GPU: every method, family, ZeRO stage and precision.

One pair of processes runs all the cases. As under Ray on a large node, no worker's GPU has the index of its local rank.
"""

import traceback
from contextlib import suppress
from unittest.mock import patch

import pytest

from nli_dist.data.synthetic import generate
from nli_dist.methods import METHODS
from nli_dist.training.loop import read_rows_here
from tests.pretend_gpu import cuda_api, findings
from tests.support.jobs import Crash, assert_same_weights, crashing, last_weights, local_job, run_here, work
from tests.support.own import claims
from tests.support.stages import stages_taken
from tests.support.tiny import ARCHITECTURES, write_rows
from tests.support.waits import waits_of_steps
from tests.support.workers import on_workers

pytestmark = pytest.mark.slow

FP32 = {"scale.precision": "fp32", "train.dropout": 0}
DEFAULT_SCALE = {
    **{method: {"method.name": method} for method in METHODS},
    **{family: {"encoder": family} for family in ARCHITECTURES if family != "bert"},
    "group_dro by a text column": {"method": {"name": "group_dro", "group_by": "desk"}},
    "ldcrn with fewer layers": {"method": {"name": "ldcrn", "hypothesis_layers": 1}},
    "lora": {"encoder": "llama", "lora.rank": 2},
}
STAGES = {
    **{
        f"stage {stage} in {precision}": {"scale.zero_stage": stage, "scale.precision": precision, "train.dropout": 0}
        for stage in range(4)
        for precision in ("fp32", "bf16", "fp16")
    },
    "offload": {"scale.offload_optimizer": True},
    "ldcrn at stage 3": {"method.name": "ldcrn", "scale.zero_stage": 3, "scale.offload_optimizer": True},
    "lora at stage 3": {"encoder": "modernbert", "lora.rank": 2, "scale.zero_stage": 3},
}
RESUMED = {
    "resumed at stage 0": FP32,
    "resumed at stage 3": FP32 | {"scale.zero_stage": 3},
    "resumed albert": FP32 | {"encoder": "albert"},
    "resumed group_dro": FP32 | {"method": {"name": "group_dro", "group_by": "desk", "step_size": 1}},
}
OTHER_GPUS = {"a small GPU": {"memory": 10_000}, "a GPU without bf16": {"has_bf16": False}}
CASES = DEFAULT_SCALE | STAGES | RESUMED | {name: {} for name in OTHER_GPUS}


def run_cases(group, jobs):
    outcomes = {}
    for name, job in jobs.items():
        hardware = patch.dict(vars(cuda_api.hardware), OTHER_GPUS.get(name, {}))
        with findings.collected() as found, waits_of_steps() as waits, stages_taken() as stages, hardware:
            try:
                if name in RESUMED:
                    with suppress(Crash):
                        work(job, group, crashing(read_rows_here, 2))
                    group.gather(None)
                work(job, group, read_rows_here)
            except Exception:
                findings.faults.append(traceback.format_exc())
        outcomes[name] = {"faults": sorted(set(found.faults)), "waits": waits, "stages": stages, "used": found.uploads}
    return outcomes


@pytest.fixture(scope="module")
def job(recipe, encoders, trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("pretend")
    small = {"data.train": claims(root, 40), "data.validation": write_rows(root / "few.jsonl", generate(9, 1))}
    small |= {"data.test": {}, "train.batch_size": 12, "train.max_steps": 3, "train.checkpoint_every": 2}

    def make(name, settings):
        if "encoder" in settings:
            settings = settings | {"encoder": encoders(settings["encoder"])}
        if settings.get("method.name") in ("distill", "conf_reg"):
            settings = settings | {"method.teacher": str(trained())}
        return local_job(recipe, small | settings | {"output_dir": str(root / name)})

    return make


@pytest.fixture(scope="module")
def runs(job, tmp_path_factory):
    jobs = {name: job(name, settings) for name, settings in CASES.items()}
    outcomes = on_workers(tmp_path_factory.mktemp("workers"), run_cases, jobs, gpus=[10, 2])
    return {name: (jobs[name], [worker[name] for worker in outcomes]) for name in jobs}


@pytest.mark.parametrize("name", CASES)
def test_a_run_finishes_and_breaks_no_rule_of_cuda_or_nccl(runs, name):
    run, workers = runs[name]
    assert [worker["faults"] for worker in workers] == [[], []]
    assert run.folder.metrics.read_json()["steps"] == 3 and all(worker["used"] for worker in workers)


@pytest.mark.parametrize("name", DEFAULT_SCALE)
def test_the_default_is_stage_0_in_bf16_and_its_step_never_waits(runs, name):
    run, workers = runs[name]
    assert run.folder.metrics.read_json()["precision"] == "bf16"
    for worker in workers:
        assert worker["stages"] == [0] and worker["waits"][1:] == [[], []]


def test_a_step_at_a_higher_stage_is_seen_to_wait(runs):
    assert all(worker["waits"][-1] for worker in runs["stage 2 in bf16"][1])


def test_auto_takes_a_higher_stage_on_a_small_gpu_or_with_offloading(runs):
    assert [[worker["stages"] for worker in runs[name][1]] for name in ("a small GPU", "offload")] == [
        [[3], [3]],
        [[1], [1]],
    ]


def test_a_gpu_without_bf16_trains_in_fp16_and_waits_once_in_a_step(runs):
    run, workers = runs["a GPU without bf16"]
    assert run.folder.metrics.read_json()["precision"] == "fp16"
    assert [len(worker["waits"][-1]) for worker in workers] == [1, 1]


@pytest.mark.parametrize("name", [*(f"stage {stage} in fp32" for stage in range(4)), *RESUMED])
def test_the_weights_are_those_of_one_cpu_worker(runs, job, name):
    alone = job(f"alone {name}", CASES[name])
    run_here(alone)
    # A key's bias has no true gradient, and Adam scales its rounding noise up.
    found, expected = (
        {k: v for k, v in last_weights(each).items() if "key.bias" not in k} for each in (runs[name][0], alone)
    )
    assert_same_weights(found, expected, atol=1e-4)
    assert all(len(worker["stages"]) == (2 if name in RESUMED else 1) for worker in runs[name][1])
