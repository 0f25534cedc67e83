"""Rotary position embeddings on flat tokens, for the families that use them."""

import copy

import torch
from torch import Tensor, nn

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch


class Rotary:
    """It keeps a copy of the model's rotary module, so that casting the model to 16 bits rounds no frequency."""

    def __init__(self, module: nn.Module) -> None:
        self._module = copy.deepcopy(module)

    def table(self, batch: Batch, *layer_type: str) -> Tensor:
        """`[positions, 2, head width]` in fp32: the cosines and the sines."""
        positions = torch.arange(batch.longest, device=batch.ids.device)[None]
        return torch.stack(self._module.to(positions.device)(positions.float(), positions, *layer_type), 2)[0]


def rotate(query: Tensor, key: Tensor, table: Tensor, attention: Attention) -> tuple[Tensor, Tensor]:
    """The queries and the keys, `[tokens, heads × width]`, each turned by its token's position."""
    turns = table.index_select(0, attention.tier.positions)
    return _turn(query, attention.of_queries(turns)), _turn(key, turns)


def _turn(flat: Tensor, turns: Tensor) -> Tensor:
    heads = flat.unflatten(1, (-1, turns.shape[2]))
    first, second = heads.chunk(2, 2)
    return (heads * turns[:, :1] + torch.cat([-second, first], 2) * turns[:, 1:]).flatten(1).to(flat.dtype)
