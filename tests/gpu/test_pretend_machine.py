"""One process with a pretend GPU: the mistakes that it must catch, and all that happens around training."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.methods import METHODS
from nli_dist.run import checks
from nli_dist.run.execute import execute
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.pretend_gpu import findings
from tests.support.tiny import texts
from tests.support.workers import on_workers

pytestmark = pytest.mark.slow

PAIRS = texts(generate(5, 3))


def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def on_gpu(*shape):
    return torch.ones(*shape or (3,), device="cuda")


MISTAKES = {
    "adding a CPU tensor": (lambda: on_gpu() + torch.ones(3), "both CPU and GPU"),
    "a layer left on the CPU": (lambda: torch.nn.Linear(3, 2)(on_gpu(1, 3)), "both CPU and GPU"),
    "indexing a CPU tensor": (lambda: torch.ones(3)[on_gpu().long()], "both CPU and GPU"),
    "joining a CPU scalar": (lambda: torch.stack([on_gpu().sum(), torch.tensor(1.0)]), "both CPU and GPU"),
    "numpy": (lambda: (on_gpu() * 2).numpy(), "numpy()"),
    "reducing a CPU tensor": (lambda: dist.all_reduce(torch.ones(3)), "NCCL"),
    "another worker's GPU": (lambda: torch.ones(3).to("cuda:0"), "GPU 0 is used"),
    "the default GPU of a new thread": (lambda: in_a_thread(on_gpu), "GPU 0 is used"),
    "pickling": (lambda: pickle.dumps({"state": on_gpu()}), "pickled"),
}
WAITS = {
    "item": lambda: on_gpu().sum().item(),
    "a condition": lambda: bool(on_gpu().any()),
    "a mask": lambda: on_gpu()[on_gpu() > 0],
    "a list": lambda: torch.tensor([1, 2], device="cuda"),
    "a copy to the CPU": lambda: on_gpu().cpu(),
}


def train(given, name, settings):
    settings = {"output_dir": f"{given['root']}/{name}", "train.max_steps": 2, "data.test": {}} | settings
    execute(plan := plan_run(resolve_config(given["recipe"], {"scale.backend": "local"} | settings)))
    return str(plan.folder.root)


def check_correct_code_gives_no_finding(given):
    with findings.collected() as found:
        layer = torch.nn.Linear(3, 2).to("cuda", non_blocking=True)
        (layer(on_gpu(4, 3)) * torch.tensor(2.0)).sum().backward()
    assert layer.weight.grad.is_cuda and found.faults == found.waits == []


def check_planning_leaves_the_gpu_alone(given):
    settings = {"method": {"name": "distill", "teacher": given["model"]}, "train.init_from": given["stock"]}
    settings |= {"debias.expert": given["model"], "output_dir": f"{given['root']}/planned"}
    with findings.collected() as found:
        checks.check_before_training(plan_run(resolve_config(given["recipe"], settings)))
    assert found.uploads == []


def check_teachers_and_experts_run_on_the_gpu(given):
    settings = {"method": {"name": "distill", "teacher": given["stock"]}, "debias.expert": given["model"]}
    settings |= {"data.augment": {"near_premise": 0.1, "teacher": {}}, "data.stress_rows": 4}
    folder = train(given, "taught", settings | {"train.init_from": given["model"]})
    assert json.loads(Path(folder, "metrics.json").read_text())["added"]
    train(given, "shallow", {"method": {"name": "product", "expert": "shallow"}})


def check_a_run_that_is_told_to_use_no_gpu_uses_none_after_one_that_did(given):
    train(given, "with", {})
    with findings.collected() as found:
        teacher = {"name": "distill", "teacher": given["model"]}
        train(given, "without", {"scale.use_gpu": False, "method": teacher})
    assert found.uploads == []
    train(given, "with again", {})


def check_predictions_are_the_cpus(given):
    for name, expected in given["answers"].items():
        model = nli_dist.load_model(name)
        assert all(parameter.is_cuda for parameter in model.network.parameters())
        for options, tolerance in (({}, 1e-5), ({"precision": "bf16"}, 0.1), ({"precision": "int8"}, 0.1)):
            for found, wanted in zip(nli_dist.load_model(model, **options).predict(*PAIRS), expected, strict=True):
                assert found["probabilities"] == pytest.approx(wanted["probabilities"], abs=tolerance)
        assert model.predict([" ".join(PAIRS[0] * 20)], PAIRS[1][:1], long="window")[0]["evidence"]


def check_a_model_that_has_run_on_the_gpu_can_be_sent_to_another_process(given):
    model = nli_dist.load_model(given["rotary"])
    model.predict(*PAIRS)
    model.move_to(torch.device("cpu"))
    assert pickle.loads(pickle.dumps(model)).predict(*PAIRS) == model.predict(*PAIRS)


def check_a_model_on_the_gpu_is_exported(given):
    for name in ("model", "rotary"):
        nli_dist.export(nli_dist.load_model(given[name]), f"{given['root']}/exported-{name}")
        found = nli_dist.load_model(f"{given['root']}/exported-{name}").predict(*PAIRS)
        assert [each["label"] for each in found] == [each["label"] for each in given["answers"][given[name]]]


def check_no_kernel_comes_from_the_hub_even_if_a_config_names_one(given):
    folder = Path(shutil.copytree(given["stock"], f"{given['root']}/with-kernel"))
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "kernels-community/flash-attn2"}
    (folder / "config.json").write_text(json.dumps(config))
    with patch("kernels.get_kernel", side_effect=AssertionError):
        network = nli_dist.load_model(folder).network
    assert not network.use_kernels and network.config._attn_implementation == "sdpa"


CHECKS = {name.removeprefix("check_"): check for name, check in list(globals().items()) if name[:6] == "check_"}


def run_everything(group, given):
    outcomes = {}
    for name, action in [*((name, action) for name, (action, _) in MISTAKES.items()), *WAITS.items()]:
        with findings.collected() as outcomes[name]:
            action()
    dist.destroy_process_group()  # The local backend makes its own.
    for name, check in CHECKS.items():
        with findings.collected() as outcomes[name]:
            try:
                check(given)
            except Exception:
                findings.faults.append(traceback.format_exc())
    return outcomes


@pytest.fixture(scope="module")
def outcomes(recipe, trained, encoders, tmp_path_factory):
    root = tmp_path_factory.mktemp("machine")
    models = {"model": str(trained()), "stock": str(root / "stock")}
    models["rotary"] = str(trained(f"encoder={encoders('llama')}", "train.max_steps=2"))
    nli_dist.export(models["rotary"], models["stock"])
    every = [*models.values(), str(trained("method.name=ldcrn"))]
    answers = {name: nli_dist.load_model(name).predict(*PAIRS) for name in every}
    return on_workers(root, run_everything, models | {"root": root, "recipe": recipe, "answers": answers}, gpus=[3])[0]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_is_caught(outcomes, name):
    assert any(MISTAKES[name][1] in fault and "test_pretend_machine.py" in fault for fault in outcomes[name].faults)


@pytest.mark.parametrize("name", WAITS)
def test_a_planted_wait_is_caught(outcomes, name):
    assert outcomes[name].waits and not outcomes[name].faults


@pytest.mark.parametrize("name", CHECKS)
def test_on_a_pretend_gpu(outcomes, name):
    assert not outcomes[name].faults, "\n".join(sorted(set(outcomes[name].faults)))


def test_make_gpu_check_passes_on_the_pretend_gpu_without_ray_or_mlflow(tmp_path):
    absent = ["ray", "mlflow", "datasets", "boto3", "obstore", "kubernetes"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    done = subprocess.run(
        ["make", "gpu-check", "PRETEND=1", f"GPU_PYTHON={sys.executable}"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    assert done.stdout.count("\nok ") == 1 + 3 * len(METHODS) and "as fast as Trainer" in done.stdout
