"""Rotary position embeddings on packed tokens, and a base class for the families that use them."""

import copy
from typing import Any

import torch
from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch, to_device
from nli_dist.models.families.base import Family
from nli_dist.models.lengths import isolated_pass


class RotaryFamily(Family):
    layers_path = "layers"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._rotary = copy.deepcopy(model.rotary_emb)  # it stays in fp32 on the CPU, wherever the model goes

    def rotary_table(self, batch: Batch, *layer_type: str) -> Tensor:
        """Return the cosines and the sines in fp32, with the shape `[positions, 2, head width]`."""
        positions = torch.arange(batch.longest)[None]
        with isolated_pass(self.model, batch.longest):
            table = torch.stack(self._rotary.cpu()(positions.float(), positions, *layer_type), 2)[0]
        return to_device(table.numpy(), batch.ids.device)


def rotate(query: Tensor, key: Tensor, table: Tensor, attention: Attention) -> tuple[Tensor, Tensor]:
    """Rotate queries and keys of shape `[tokens, heads × width]` by the positions of their tokens."""
    turns = table.index_select(0, attention.tier.positions)
    return _turn(query, attention.of_queries(turns)), _turn(key, turns)


def _turn(flat: Tensor, turns: Tensor) -> Tensor:
    heads = flat.unflatten(1, (-1, turns.shape[2]))
    first, second = heads.chunk(2, 2)
    return (heads * turns[:, :1] + torch.cat([-second, first], 2) * turns[:, 1:]).flatten(1).to(flat.dtype)
