"""Build a run's network and state: from its checkpoint if it has one, and otherwise from its seed and initial model.

At ZeRO stage 3, only the first worker reads the initial model's weights, into CPU memory. The others build a hollow
network, whose parameters have no values, and the engine then sends each worker its shard.
"""

from dataclasses import dataclass
from typing import Any

import torch

from nli_dist.config.schema import Config
from nli_dist.data.rows import sample
from nli_dist.errors import InputError, RunError
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.saved import Card, load_saved
from nli_dist.methods.base import Method, TrainingData
from nli_dist.methods.factory import build_method, method_options
from nli_dist.methods.lookup import reporting_user_errors
from nli_dist.models.heads import activations, set_activations
from nli_dist.models.lora import add_adapters
from nli_dist.models.pretrained import Architecture
from nli_dist.training.checkpoint.attributes import MethodAttributes
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.store import Checkpoint, load_stored
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.state import State


@dataclass(frozen=True)
class Setup:
    method: Method[Any]
    state: State
    attributes: MethodAttributes
    frozen: FrozenWeights | None


def set_up(
    run: PreparedRun, architecture: Architecture, group: Group, last: Checkpoint | None, *, split: bool
) -> Setup:
    """Build the network as it is before the next step. `last` is the checkpoint to resume from.

    `split` is for stage 3: the network then stays on the CPU, and the engine loads the checkpoint's parameters.
    """
    hollow = split and not group.leads
    with reporting_user_errors(run.config.method.name, RunError):
        method = new_method(run, architecture, hollow=hollow)
    frozen = FrozenWeights(method, run.origin.name) if run.config.lora.rank else None
    if frozen:
        digests = group.gather(None if hollow else frozen.digest)
        if len(set(digests) - {None}) > 1:
            raise InputError(
                f"The workers' nodes hold different weights for {run.origin.name}. Give each the same files."
            )
        frozen.digest = str(digests[0])
        if last:
            frozen.check_digest(last.frozen_digest)
    with reporting_user_errors(run.config.method.name, RunError):
        if not split:
            method.to(group.device)
        state = last.state if last else State()
        if not (last or hollow):
            state = fit_initial_state(method, run)
    attributes = MethodAttributes(method)
    if last:
        load_stored(method, last.weights, frozen.parameters if frozen else set(), only_buffers=split)
        if last.attributes:
            attributes.restore(last.attributes, group.device)
    if split:
        state = _copy_from_leader(method, state, attributes, group, fitted=last is None)
    if last or split:
        set_activations(method, state.activations)
    return Setup(method, state, attributes, frozen)


def _copy_from_leader(
    method: Method[Any], state: State, attributes: MethodAttributes, group: Group, *, fitted: bool
) -> State:
    """Copy the buffers and attributes of the first worker, whose network is not hollow, and return its state."""
    local = dict(method.named_buffers(remove_duplicate=False)), *attributes.save(), state
    buffers, saved, unsaved, state = group.from_leader(local)
    if unsaved and fitted and group.size > 1 and type(method).fit is not Method.fit:
        raise InputError(
            f"At ZeRO stage 3, one worker calls the method's fit(), and cannot pass self.{unsaved[0]} on to the others. "
            "Keep it in tensors, arrays, numbers, text, lists, sets and dicts, or set scale.zero_stage=2."
        )
    for name, value in buffers.items():
        path, _, leaf = name.rpartition(".")
        owner = method.get_submodule(path)
        setattr(owner, leaf, value if hasattr(owner, leaf) else torch.nn.Buffer(value))
    if saved:
        attributes.restore(saved, group.device)
    return state


def new_method(run: PreparedRun, architecture: Architecture, *, hollow: bool = False) -> Method[Any]:
    method = build_network(run.config, run.origin, architecture, len(run.labels), hollow=hollow)
    if run.long:
        method.encoder.max_length = run.long.max_length
    return method


def build_network(
    config: Config, origin: Origin, architecture: Architecture, n_labels: int, *, hollow: bool = False
) -> Method[Any]:
    """Return the initial model's encoder with new heads and any LoRA adapters. The adapters do not affect the heads' values."""
    torch.manual_seed(config.seed)
    length = config.data.max_length
    encoder = architecture.blank(length, hollow=True) if hollow else origin.encoder(architecture, length)
    torch.manual_seed(config.seed + 1)
    add_adapters(encoder, config.lora)
    torch.manual_seed(config.seed)
    return build_method(method_options(config.method), encoder, n_labels, config.train.dropout)


@torch.no_grad()
def fit_initial_state(method: Method[Any], run: PreparedRun) -> State:
    """Fit the method to the training data, give it the heads of `train.init_from`, and return the state at step 0."""

    def premises(count: int) -> list[str]:
        return sample(run.train.rows, count, run.config.data.seed, ["premise"])["premise"].to_pylist()

    earlier = load_saved(run.earlier_model, method.encoder.device).method.encoder if run.earlier_model else None
    state = State(fitted=method.fit(TrainingData(run.train.statistics(), premises, earlier)) or {})
    state.activations = activations(method)
    if run.origin.head_labels is None:
        return state
    if not run.origin.copy_heads_to(method, run.labels) and not run.origin.vocabulary_size:
        state.add_notices(
            f"{run.config.method.name}, with these settings, predicts in another way than {run.config.train.init_from}. "
            "It starts from that model's encoder and the heads that both have, but not from its probabilities."
        )
    state.activations = activations(method)
    if run.origin.saved and (card := Card.read(run.origin.saved)).method["name"] == run.config.method.name:
        state.fitted = card.fitted  # That model's buffers have replaced those that `fit` filled.
    return state
