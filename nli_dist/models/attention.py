"""Self-attention over flat `[tokens, hidden]` tensors, padded only inside, in groups of similar length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.models.batch import Batch, Moves
from nli_dist.models.dropout import dropout


class _Pad(torch.autograd.Function):
    """Flat rows to one tensor for each group. Padding gets no gradient, so the way back is a gather, not a sum."""

    @staticmethod
    def forward(ctx: Any, flat: Tensor, moves: Moves, sizes: list[int]) -> tuple[Tensor, ...]:
        ctx.moves = moves
        return flat.index_select(0, moves.pad).split(sizes)

    @staticmethod
    def backward(ctx: Any, *groups: Tensor) -> tuple[Tensor, None, None]:
        return _join(groups).index_select(0, ctx.moves.unpad), None, None


class _Unpad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, moves: Moves, *groups: Tensor) -> Tensor:
        ctx.moves, ctx.sizes = moves, [len(group) for group in groups]
        return _join(groups).index_select(0, moves.unpad)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        padded = gradient.new_zeros(sum(ctx.sizes), gradient.shape[1]).index_copy_(0, ctx.moves.unpad, gradient)
        return None, *padded.split(ctx.sizes)


def _join(groups: Sequence[Tensor]) -> Tensor:
    return groups[0] if len(groups) == 1 else torch.cat(list(groups))


def key_masks(batch: Batch, dtype: torch.dtype) -> list[Tensor]:
    """For each group, `[sequences, 1, 1, length]` to add to the scores: 0 for a token and -inf for padding."""
    mask = torch.zeros_like(batch.real, dtype=dtype).masked_fill_(~batch.real, -torch.inf)
    shapes = list(zip(batch.group_sizes, batch.tokens.lengths, strict=True))
    parts = mask.split([size * length for size, length in shapes])
    return [part.view(size, 1, 1, length) for part, (size, length) in zip(parts, shapes, strict=True)]


def attend(
    query: Tensor, key: Tensor, value: Tensor, batch: Batch, queries: Moves, masks: list[Tensor], heads: int, p: float
) -> Tensor:
    """Each query attends to the tokens of its own sequence. `p` is the attention dropout in force."""
    width = query.shape[1] // heads

    def pad(flat: Tensor, moves: Moves) -> list[Tensor]:
        rows = [size * heads * length for size, length in zip(batch.group_sizes, moves.lengths, strict=True)]
        groups = _Pad.apply(flat.reshape(-1, width), moves, rows)
        return [group.view(size, heads, -1, width) for group, size in zip(groups, batch.group_sizes, strict=True)]

    padded = zip(pad(query, queries), pad(key, batch.tokens), pad(value, batch.tokens), masks, strict=True)
    contexts = [_attend_group(q, k, v, mask, p).reshape(-1, width) for q, k, v, mask in padded]
    return _Unpad.apply(queries, *contexts).view(query.shape)


def _attend_group(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, p: float) -> Tensor:
    if query.device.type != "cpu":  # a fused kernel, and one that applies dropout
        return nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=p)
    scores = torch.add(mask, query @ key.transpose(2, 3), alpha=query.shape[3] ** -0.5)
    return dropout(scores.softmax(3), p, training=True) @ value


def attend_from_first(
    query: Tensor,
    states: Tensor,
    key: nn.Linear,
    value: nn.Linear,
    batch: Batch,
    masks: list[Tensor],
    heads: int,
    p: float,
) -> Tensor:
    """`attend`, for one query in each sequence, without making any token's key or value.

    q·(Wx + b) = (Wᵀq)·x + q·b, and Σ a(Wx + b) = W(Σ ax) + bΣa, so both projections run once for each sequence.
    """
    width = states.shape[1]
    query = query.view(len(query), heads, -1) * (width // heads) ** -0.5
    probes = torch.einsum("shw,hwd->shd", query, key.weight.view(heads, -1, width))
    offsets = (query * key.bias.view(heads, -1)).sum(2, keepdim=True)
    sizes, lengths = batch.group_sizes, batch.tokens.lengths
    moves = Moves(lengths, batch.real.cumsum(0) - 1, batch.real.nonzero()[:, 0])
    groups = _Pad.apply(states, moves, [size * length for size, length in zip(sizes, lengths, strict=True)])
    mixed, totals = [], []
    for probe, offset, group, mask in zip(probes.split(sizes), offsets.split(sizes), groups, masks, strict=True):
        tokens = group.view(len(probe), -1, width)
        weights = dropout((probe @ tokens.mT + offset + mask[:, 0]).softmax(2), p, training=True)
        mixed.append(weights @ tokens)
        totals.append(weights.sum(2, keepdim=True))
    context = torch.einsum("shd,hwd->shw", _join(mixed), value.weight.view(heads, -1, width))
    return (context + _join(totals) * value.bias.view(heads, -1)).flatten(1)
