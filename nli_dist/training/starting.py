"""A run's network before its first step, which depends on the seed and the run's origin alone."""

from typing import Any

import torch

from nli_dist.config.schema import Config
from nli_dist.data.rows import sample
from nli_dist.inference.origin import Origin
from nli_dist.inference.saved import Card, load_saved
from nli_dist.methods.base import Method, TrainingData
from nli_dist.methods.building import build_method, method_options
from nli_dist.models.heads import activations
from nli_dist.models.lora import add_adapters
from nli_dist.models.pretrained import Architecture
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.state import State


def new_method(run: PreparedRun, architecture: Architecture) -> Method[Any]:
    return build_network(run.config, run.origin, architecture, len(run.labels))


def build_network(config: Config, origin: Origin, architecture: Architecture, n_labels: int) -> Method[Any]:
    """The origin's encoder, with new heads and any LoRA adapters. The heads are the same with and without those."""
    torch.manual_seed(config.seed)
    encoder = origin.encoder(architecture, config.data.max_length)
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
