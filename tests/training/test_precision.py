"""Which precision a run takes, on CPUs with and without bf16, and what the user is told."""

from unittest.mock import patch

import pytest
import torch

from nli_dist.models.cpu_kernels import bf16
from nli_dist.training.checkpoint.store import Checkpoint
from nli_dist.training.engine import OptimizerState
from nli_dist.training.loop import read_rows_here
from nli_dist.training.precision import EMULATED, choose_precision
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from tests.support.jobs import ALONE, Crash, crashing, local_job, run_here

NEW, RELEASED, RELEASED_FP16 = "new", "released", "released-fp16"


def hardware(native):
    return patch("nli_dist.training.precision.has_native_bf16", return_value=native)


@pytest.mark.parametrize(
    ("flags", "limit", "onednn", "expected"),
    [
        ("avx2", {}, False, False),
        ("avx512_f avx512_vnni", {}, True, False),  # oneDNN emulates it
        ("avx2 avx_ne_convert", {}, True, False),  # it converts to fp32, and multiplies that
        ("avx512_f avx512_bf16", {}, True, True),
        ("amx_bf16", {}, True, True),
        ("neon bf16", {}, True, True),
        ("neon bf16", {}, False, False),  # a torch that has no kernels for it
        ("avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "avx512_core_vnni"}, True, False),
        ("avx512_bf16", {"DNNL_MAX_CPU_ISA": "AVX512_CORE"}, True, False),
        ("amx_bf16 avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, True, True),
    ],
)
def test_a_cpu_has_bf16_if_onednn_can_use_its_instructions(monkeypatch, flags, limit, onednn, expected):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    for name, value in limit.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags.split(), True))
    monkeypatch.setattr(bf16, "onednn_takes_bf16", lambda: onednn)
    assert bf16.has_native_bf16(ALONE.device) is expected


def test_the_suite_is_fp32_on_any_cpu_and_torch_has_the_private_call(monkeypatch):
    assert isinstance(bf16.onednn_takes_bf16(), bool)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    monkeypatch.setattr(bf16, "onednn_takes_bf16", lambda: True)
    assert not bf16.has_native_bf16(ALONE.device)


@pytest.mark.parametrize(
    ("device", "native", "wanted", "before", "expected", "told"),
    [
        ("cpu", True, "auto", NEW, "bf16", None),
        ("cpu", False, "auto", NEW, "fp32", None),
        ("cpu", True, "fp32", NEW, "fp32", None),
        ("cpu", False, "bf16", NEW, "bf16", "only emulates"),
        ("cpu", True, "auto", "fp32", "fp32", None),
        ("cpu", False, "auto", "bf16", "bf16", "only emulates"),
        ("cpu", False, "fp32", "bf16", "fp32", "in bf16 up to step 4, and goes on in fp32"),
        ("cpu", True, "auto", "fp16", "fp32", "in fp16 up to step 4, and goes on in fp32"),
        ("cpu", True, "auto", RELEASED, "fp32", None),
        ("cpu", True, "bf16", RELEASED, "bf16", "does not name its precision"),
        ("cuda", True, "auto", NEW, "bf16", None),
        ("cuda", False, "auto", NEW, "fp16", None),
        ("cuda", True, "auto", "fp32", "fp32", None),
        ("cuda", True, "auto", RELEASED, "bf16", None),
        ("cuda", True, "auto", RELEASED_FP16, "fp16", None),
        ("cuda", True, "bf16", RELEASED_FP16, "bf16", "in fp16 up to step 4"),
    ],
)
def test_the_choice(device, native, wanted, before, expected, told):
    state, last = State(), None
    if before != NEW:
        state = State(step=4, notices=[EMULATED] * (before == "bf16"))
        optimizer = OptimizerState({}, 4, {"cur_scale": 512.0} if "fp16" in before else {})
        last = Checkpoint(state, {}, optimizer, precision=None if before.startswith(RELEASED) else before)
    with hardware(native):
        assert choose_precision(wanted, last, state, Group(0, 1, torch.device(device))) == expected
    assert [told in notice for notice in state.notices] == ([True] if told else [])


@pytest.mark.slow
def test_auto_trains_in_bf16_and_keeps_to_it_on_another_cpu(recipe, process_group, tmp_path):
    def job(name, *more):
        return local_job(recipe, [f"output_dir={tmp_path / name}", "train.max_steps=6", *more])

    asked, moved, plain = job("asked", "scale.precision=bf16"), job("moved"), job("plain")
    with hardware(True):
        assert run_here(asked)["notices"] == []
        with pytest.raises(Crash):
            run_here(moved, crashing(read_rows_here, 5))
    metrics = run_here(moved)
    assert (metrics["precision"], metrics["notices"]) == ("bf16", [EMULATED])
    assert run_here(plain)["precision"] == "fp32"
    assert moved.folder.history.read() == asked.folder.history.read() != plain.folder.history.read()
