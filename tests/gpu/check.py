"""Check that training is right on this machine's GPU. It is part of `make gpu-check`, and needs no network, Ray or MLflow.

    python -m tests.gpu.check

Each method trains a small random encoder in each precision, with DeepSpeed and the local backend. The gradients are
compared with plain PyTorch's in fp32 on the CPU, and the places where a step waits for the GPU are counted.
"""

import math
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers

from nli_dist.data.sampler import Order
from nli_dist.data.synthetic import generate
from nli_dist.methods import METHODS
from nli_dist.methods.targets import Targets
from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from nli_dist.run.execute import execute, prepare_run
from nli_dist.run.local_backend import LocalBackend
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.dataloader import LocalBatch
from nli_dist.training.loop import read_rows_here
from nli_dist.training.loss_scale import LossScale
from nli_dist.training.setup import fit_initial_state, new_method
from tests.support.jobs import ALONE
from tests.support.tiny import save_encoder, write_rows
from tests.support.waits import waits_of_steps

TOLERANCE = {"fp32": 0.001, "fp16": 0.02, "bf16": 0.08}
"""The largest error that the whole gradient may have, relative to its length."""
ALLOWED_WAITS = {"fp32": 0, "bf16": 0, "fp16": 1}  # fp16 must find out whether the gradient overflowed.
STEPS, ADAM_BETA = 2, 0.9


def train(recipe, folder, settings):
    plan = plan_run(resolve_config(recipe, {"output_dir": str(folder), "scale.use_gpu": True} | settings))
    execute(plan)
    return plan


def first_moments_on_cpu(plan):
    """Return what AdamW's moving average of the gradient must be after the run. The weights are taken not to move."""
    run = prepare_run(plan, LocalBackend())
    method = new_method(run, run.origin.architecture(dropout=0.0))
    fit_initial_state(method, run)
    order, moments = Order(run.train, run.config.train.batch_size, run.config.seed), {}
    for step, table in enumerate(order.cut(read_rows_here(order, range(STEPS)), range(STEPS)), 1):
        local = LocalBatch.of(table, method.train())
        outputs, labels, columns = local.gather(method(local.batch), ALONE, local.rows)
        method.zero_grad()
        method.losses(outputs, Targets(labels, columns, step, STEPS))["loss"].backward()
        for name, parameter in method.named_parameters():
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            moments[name] = ADAM_BETA * moments.get(name, 0) + (1 - ADAM_BETA) * gradient
    return moments


def distance(first, second):
    return math.sqrt(sum(float((first[name] - second[name]).square().sum()) for name in first))


def check_method(recipe, root, method, precision):
    settings = {"method.name": method, "scale.precision": precision, "train.max_steps": STEPS}
    settings |= {"train.lr": 1e-12, "train.clip": 0, "train.dropout": 0}
    if method in ("distill", "conf_reg"):
        settings["method.teacher"] = str(root / "whole")
    # At its usual first loss scale, fp16 would skip these few steps.
    with patch.object(LossScale, "stored", lambda values: LossScale(cur_scale=64.0)), waits_of_steps() as waits:
        plan = train(recipe, root / f"{method}-{precision}", settings)
    expected, stored = first_moments_on_cpu(plan), Checkpoints(plan.folder.checkpoints).load(STEPS).optimizer.moments
    found = {name: stored[f"exp_avg/{name}"] for name in expected}
    error = distance(expected, found) / distance(expected, dict.fromkeys(expected, 0))
    passed = error <= TOLERANCE[precision] and len(waits[-1]) <= ALLOWED_WAITS[precision]
    return (
        passed,
        f"{method} in {precision}: the gradient's error is {error:.1e}, and waits in a step: {len(waits[-1])}",
    )


def check_resume(recipe, root):
    """A GPU adds numbers up in any order, so the weights are compared with how far they moved, and not bit by bit."""
    settings = {"train.max_steps": 6, "train.checkpoint_every": 3, "train.eval_every": 6, "scale.precision": "fp32"}
    whole = Checkpoints(train(recipe, root / "whole", settings).folder.checkpoints)
    after_step_3 = shutil.ignore_patterns("step-000000006*", "best-*", "model", "metrics.json", "dynamics*")
    shutil.copytree(root / "whole", root / "resumed", ignore=after_step_3)
    with waits_of_steps() as steps:
        resumed = Checkpoints(train(recipe, root / "resumed", settings).folder.checkpoints)
    last = whole.load(6).weights
    error = distance(last, resumed.load(6).weights) / distance(last, whole.load(3).weights)
    return len(steps) == 3 and error < 0.05, f"a resume: its weights differ by {error:.1e} of what they then moved"


def checks(root):
    recipe = {
        "encoder": save_encoder(root / "encoder"),
        "data": {
            "train": write_rows(root / "train.jsonl", generate(64, 0)),
            "validation": write_rows(root / "validation.jsonl", generate(16, 1)),
            "cache_dir": str(root / "cache"),
        },
        "train": {"batch_size": 32, "lr": 1e-3, "warmup_steps": 0},
        "scale": {"backend": "local"},
    }
    yield check_resume(recipe, root)
    for precision in TOLERANCE:
        if precision == "bf16" and not has_native_bf16(torch.device("cuda")):
            print("This GPU has no bf16, so that precision is left out.")
            continue
        for method in METHODS:
            yield check_method(recipe, root, method, precision)


def main():
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU here. `make gpu-check PRETEND=1` runs the checks on a pretend one.")
    print(f"Checking {torch.cuda.get_device_name()} with torch {torch.__version__}.")
    transformers.logging.disable_progress_bar()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for passed, text in checks(Path(folder)):
            print("ok    " if passed else "FAILED", text, flush=True)
            failures += not passed
    if failures:
        sys.exit(f"{failures} checks failed.")


if __name__ == "__main__":
    main()
