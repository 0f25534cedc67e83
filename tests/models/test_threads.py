"""A server runs and loads models on several threads, which share the settings of the process."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
import transformers

import nli_dist
from nli_dist.inference.initial_model import packed
from nli_dist.models.attention import without_cudnn_attention
from nli_dist.models.pretrained import loading
from tests.support.classifiers import save_classifier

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


@pytest.mark.parametrize("form", [packed, lambda model: model], ids=["packed", "stock"])
def test_another_threads_long_pair_does_not_change_the_rotary_frequencies_of_a_pass(tmp_path, form):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    rope |= {"original_max_position_embeddings": 16, "factor": 3.0}
    model = form(nli_dist.load_model(save_classifier(tmp_path, "llama", rope_parameters=rope)))
    short, long, started = ["A man is in the park."], ["A man is in the park. " * 5], []
    alone = model.logits(short, ["A boy."]).plain

    class Interrupted(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if function.__name__ == "copy_" and arguments[0].shape == (4,):  # The frequencies have just been set.
                started.append(other.submit(model.logits, long, ["A boy."]))
                wait(started, timeout=0.3)
            return result

    with ThreadPoolExecutor(1) as other, Interrupted():
        beside = model.logits(short, ["A boy."]).plain
    assert started
    np.testing.assert_allclose(beside, alone, atol=1e-6)
