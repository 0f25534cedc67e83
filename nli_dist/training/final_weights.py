"""The weights that a run saves as its model: those of its best step, or an average of several steps."""

from torch import Tensor

from nli_dist.errors import RunError
from nli_dist.methods.lookup import reporting_user_errors
from nli_dist.models.lora import merged_weights
from nli_dist.models.pretrained import Architecture
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.store import Checkpoints, load_stored
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.setup import new_method
from nli_dist.training.state import State


def final_weights(run: PreparedRun, architecture: Architecture, state: State) -> dict[str, Tensor]:
    """Return the weights to save. `train.average_last` and `train.keep_initial` decide which steps are averaged."""
    assert state.best_step is not None, "a run always evaluates at its last step"
    steps, kept = state.averaged_steps or [state.best_step], run.config.train.keep_initial
    weights = _weights_at(run, architecture, steps[-1])
    for count, step in enumerate(steps[:-1], 2):
        weights = _moved_towards(weights, _weights_at(run, architecture, step), 1 / count)
    return _moved_towards(weights, _weights_at(run, architecture, 0), kept) if state.keeps_initial else weights


def _moved_towards(weights: dict[str, Tensor], other: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Return `(1 − share)·weights + share·other`. A buffer of integers, or one whose shape has changed, stays as it is."""
    return {
        name: tensor.lerp(other[name], share)
        if tensor.is_floating_point() and name in other and other[name].shape == tensor.shape
        else tensor
        for name, tensor in weights.items()
    }


def _weights_at(run: PreparedRun, architecture: Architecture, step: int) -> dict[str, Tensor]:
    """Return a step's weights. LoRA adapters are merged into the initial model's fp32 weights, not the rounded ones."""
    checkpoints = Checkpoints(run.folder.checkpoints)
    weights = checkpoints.load_best(step)
    if run.config.lora.rank is None:
        return weights
    with reporting_user_errors(run.config.method.name, RunError):
        method = new_method(run, architecture)
    frozen = FrozenWeights(method, run.origin.name)
    frozen.check_digest(checkpoints.frozen_digest())
    load_stored(method, weights, frozen.parameters)
    return merged_weights(method)
