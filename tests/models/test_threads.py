"""A server runs and loads models on several threads, which share the settings of the process."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from nli_dist.models.attention import without_cudnn_attention
from nli_dist.models.pretrained import loading

CHANGES = {
    "cuDNN": (without_cudnn_attention, torch.backends.cuda.cudnn_sdp_enabled),
    "warnings": (lambda: loading("encoder", "x"), transformers.logging.get_verbosity),
    "kernels": (lambda: loading("encoder", "x"), lambda: os.environ.get("USE_HUB_KERNELS")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_setting_holds_until_the_last_thread_leaves_and_is_then_restored(name):
    change, setting = CHANGES[name]
    before, first, second = setting(), change(), change()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        changed = setting()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        meanwhile = setting()
        other.submit(second.__exit__, None, None, None).result()
    assert meanwhile == changed != before == setting()
