"""Find where a training step makes the host wait for the GPU. It works on a real GPU and on the pretend one."""

import warnings
from contextlib import contextmanager
from unittest.mock import patch

import torch

from nli_dist.training.loop import TrainingLoop


@contextmanager
def waits_of_steps():
    """Yield a list that gains an item for each step taken within the block: the list of that step's waits."""
    steps, take_step = [], TrainingLoop._step

    def watched(loop, batches):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                return take_step(loop, batches)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            steps.append([str(each.message) for each in caught if "a synchronizing CUDA" in str(each.message)])

    with patch.object(TrainingLoop, "_step", watched):
        yield steps
