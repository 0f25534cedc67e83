"""The functions of `torch.cuda` that nli-dist, DeepSpeed and Transformers call, answering as a recent GPU would."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from tests.pretend_gpu import findings, marks

hardware = SimpleNamespace(memory=80 * 10**9, has_bf16=True)
"""A test may change these, to pretend to have a smaller or an older GPU."""


def _returning(value):
    return lambda *args, **kwargs: value


def _synchronize(*args):
    findings.add(findings.waits, "synchronize()")


class _StreamOrEvent:
    """All work is really done at once, so nothing is ever pending."""

    __init__ = record = wait = wait_event = wait_stream = _returning(None)
    query, elapsed_time, synchronize = _returning(True), _returning(0.0), _synchronize

    def record_event(self, event=None):
        return event or self


def _select(device):
    marks.selected.index = device if isinstance(device, int) else torch.device(device).index


def _set_sync_debug_mode(mode):
    findings.debug.warns_of_waits = mode not in (0, "default")


def install():
    answers = {
        "is_available": True,
        "device_count": marks.own.device.index + 1,
        "get_device_name": "a pretend GPU",
        "get_device_capability": (9, 0),
        "is_current_stream_capturing": False,
        "memory_stats": {},
        "stream": nullcontext(),
        "get_rng_state": torch.zeros(1),
        **dict.fromkeys(["current_stream", "default_stream"], _StreamOrEvent()),
        **dict.fromkeys(["memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"], 0),
        **dict.fromkeys(["empty_cache", "reset_peak_memory_stats", "manual_seed", "manual_seed_all", "set_rng_state"]),
    }
    vars(torch.cuda).update(
        {name: _returning(value) for name, value in answers.items()},
        Stream=_StreamOrEvent,
        Event=_StreamOrEvent,
        set_device=_select,
        current_device=lambda: marks.selected.index,
        synchronize=_synchronize,
        set_sync_debug_mode=_set_sync_debug_mode,
        is_bf16_supported=lambda including_emulation=True: hardware.has_bf16 or including_emulation,
        mem_get_info=lambda device=None: (hardware.memory, hardware.memory),
        get_device_properties=lambda device=None: SimpleNamespace(total_memory=hardware.memory, major=9, minor=0),
    )
    torch.cuda.nccl.version = _returning((2, 28, 0))
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = _returning(None)
    torch.accelerator.is_available = _returning(False)  # Otherwise a CUDA build of torch would ask the real driver.
