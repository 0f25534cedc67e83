"""A run's network before its next step: from its checkpoint, or else from the seed and the run's origin alone.

Under ZeRO stage 3, only the first worker reads the origin's weights, and into its host's memory. The others build a
hollow network, and the engine gives each its share.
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
from nli_dist.methods.lookup import blaming
from nli_dist.models.heads import activations, set_activations
from nli_dist.models.lora import add_adapters
from nli_dist.models.pretrained import Architecture
from nli_dist.training.checkpoint.attributes import Attributes
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.store import Checkpoint, load_stored
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.state import State


@dataclass(frozen=True)
class Start:
    method: Method[Any]
    state: State
    attributes: Attributes
    frozen: FrozenWeights | None


def start(run: PreparedRun, architecture: Architecture, group: Group, last: Checkpoint | None, *, split: bool) -> Start:
    """With `split`, the network stays on the CPU, and a checkpoint's parameters are left for the engine to read."""
    hollow = split and not group.leads
    with blaming(run.config.method.name, RunError):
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
    with blaming(run.config.method.name, RunError):
        if not split:
            method.to(group.device)
        state = last.state if last else State() if hollow else first_state(method, run)
    attributes = Attributes(method)
    if last:
        load_stored(method, last.weights, frozen.parameters if frozen else set(), only_buffers=split)
        if last.attributes:
            attributes.restore(last.attributes, group.device)
    if split:
        state = _as_the_first_worker(method, state, attributes, group, fitted=last is None)
    if last or split:
        set_activations(method, state.activations)
    return Start(method, state, attributes, frozen)


def _as_the_first_worker(
    method: Method[Any], state: State, attributes: Attributes, group: Group, *, fitted: bool
) -> State:
    """Take all but the parameters from the one worker whose network is whole."""
    own = dict(method.named_buffers(remove_duplicate=False)), *attributes.save(), state
    buffers, saved, lost, state = group.from_leader(own)
    if lost and fitted and group.size > 1 and type(method).fit is not Method.fit:
        raise InputError(
            f"At ZeRO stage 3, one worker calls the method's fit(), and cannot pass self.{lost[0]} on to the others. "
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
    return build_network(run.config, run.origin, architecture, len(run.labels), hollow=hollow)


def build_network(
    config: Config, origin: Origin, architecture: Architecture, n_labels: int, *, hollow: bool = False
) -> Method[Any]:
    """The origin's encoder, with new heads and any LoRA adapters. The heads are the same with and without those."""
    torch.manual_seed(config.seed)
    length = config.data.max_length
    encoder = architecture.blank(length, hollow=True) if hollow else origin.encoder(architecture, length)
    torch.manual_seed(config.seed + 1)
    add_adapters(encoder, config.lora)
    torch.manual_seed(config.seed)
    return build_method(method_options(config.method), encoder, n_labels, config.train.dropout)


@torch.no_grad()
def first_state(method: Method[Any], run: PreparedRun) -> State:
    """Let the method learn what it needs from the training data, and give it the heads of `train.init_from`."""

    def premises(count: int) -> list[str]:
        return sample(run.train.rows, count, run.config.data.seed, ["premise"])["premise"].to_pylist()

    earlier = load_saved(run.earlier_model, method.encoder.device).method.encoder if run.earlier_model else None
    state = State(fitted=method.fit(TrainingData(run.train.statistics(), premises, earlier)) or {})
    state.activations = activations(method)
    if run.origin.head_labels is None:
        return state
    if not run.origin.give_heads(method, run.labels):
        state.tell(
            f"{run.config.method.name}, with these settings, predicts in another way than {run.config.train.init_from}. "
            "It starts from that model's encoder and the heads that both have, but not from its probabilities."
        )
    state.activations = activations(method)
    if run.origin.saved and (card := Card.read(run.origin.saved)).method["name"] == run.config.method.name:
        state.fitted = card.fitted  # its buffers have replaced those that `fit` filled
    return state
