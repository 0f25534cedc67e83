"""Self-attention over packed `[tokens, hidden]` tensors. Sequences are padded only here, in groups of similar length."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.environment import shared_by_threads
from nli_dist.models.batch import Moves, TierTensors
from nli_dist.models.cpu_kernels.dropout import dropout
from nli_dist.models.cpu_kernels.int8 import Int8Linear, each_of
from nli_dist.models.cpu_kernels.linear import Linear

ScoreBias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""A function from a group's queries, keys and `Attention.distances` to a term that is added to its scaled scores."""


class _Pad(torch.autograd.Function):
    """Turn packed rows into one padded tensor for each group. Padding gets no gradient, so the backward pass is a gather."""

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


@shared_by_threads
@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN's attention, which builds a new plan for each shape, while our shapes change at nearly every step."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


class Attention:
    """Attention within each sequence of a `Tier`. With `only_needed`, only the tokens in `tier.needed` are queries."""

    def __init__(self, tier: TierTensors, heads: int, *, causal: bool, only_needed: bool) -> None:
        self.tier, self.heads, self.causal, self.only_needed = tier, heads, causal, only_needed
        self._queries = tier.needed_tokens if only_needed else tier.tokens
        self._masks: dict[int | None, list[Tensor]] = {}

    def of_queries(self, flat: Tensor) -> Tensor:
        """Select the rows of the query tokens from a tensor that has a row for every token."""
        return flat.index_select(0, self.tier.needed) if self.only_needed else flat

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        p: float,
        *,
        reach: int | None = None,
        scale: float | None = None,
        bias: ScoreBias | None = None,
    ) -> Tensor:
        """Attend over tensors of shape `[tokens, heads × width]`. Several query heads may share a key and value head.

        `p` is the dropout rate. `reach` is the greatest distance between a query and a key, for sliding-window attention.
        """
        heads, tier, width = self.heads, self.tier, query.shape[1] // self.heads

        def pad(flat: Tensor, moves: Moves) -> list[Tensor]:
            if (sharing := query.shape[1] // flat.shape[1]) > 1:
                flat = flat.unflatten(1, (-1, 1, width)).expand(-1, -1, sharing, -1)
            rows = [size * heads * length for size, length in zip(tier.group_sizes, moves.lengths, strict=True)]
            groups = _Pad.apply(flat.reshape(-1, width), moves, rows)
            return [group.view(size, heads, -1, width) for group, size in zip(groups, tier.group_sizes, strict=True)]

        queries, keys, values = pad(query, self._queries), pad(key, tier.tokens), pad(value, tier.tokens)
        masks = self._masks_for(reach, query.dtype)
        if bias is not None:
            masks = [mask + bias(*group) for mask, *group in zip(masks, queries, keys, self.distances, strict=True)]
        groups = zip(queries, keys, values, masks, strict=True)
        scale = scale or width**-0.5
        contexts = [_attend_group(q, k, v, mask, p, scale).reshape(-1, width) for q, k, v, mask in groups]
        return _Unpad.apply(self._queries, *contexts).view(query.shape)

    @cached_property
    def distances(self) -> list[Tensor]:
        """The query's position minus the key's, as `[sequences, 1, queries, keys]` for each group.

        A padding query gets a position inside its sequence, so that no mask leaves it without a key.
        """
        tier, lengths = self.tier, self._queries.lengths
        padded = self.of_queries(tier.positions)[self._queries.pad // self.heads]
        parts = padded.split([size * self.heads * n for size, n in zip(tier.group_sizes, lengths, strict=True)])
        return [
            part.view(len(real), self.heads, length, 1)[:, :1].minimum(real.sum(3, keepdim=True) - 1)
            - torch.arange(real.shape[3], device=real.device)
            for part, length, real in zip(parts, lengths, self._real, strict=True)
        ]

    @cached_property
    def _real(self) -> list[Tensor]:
        shapes = list(zip(self.tier.group_sizes, self.tier.tokens.lengths, strict=True))
        parts = self.tier.real.split([size * length for size, length in shapes])
        return [part.view(size, 1, 1, length) for part, (size, length) in zip(parts, shapes, strict=True)]

    def _masks_for(self, reach: int | None, dtype: torch.dtype) -> list[Tensor]:
        """Return each group's additive mask, which is 0 for a key that the query may see and -inf for any other."""
        if reach is not None and reach >= self.tier.tokens.lengths[-1] - 1:
            reach = None
        if reach not in self._masks:
            seen = self._real
            if self.causal:
                seen = [each & (distance >= 0) for each, distance in zip(seen, self.distances, strict=True)]
            if reach is not None:
                seen = [each & (distance.abs() <= reach) for each, distance in zip(seen, self.distances, strict=True)]
            self._masks[reach] = [torch.full_like(each, -torch.inf, dtype=dtype).masked_fill_(each, 0) for each in seen]
        return self._masks[reach]

    def through(self, query: Any, key: Any, value: Any, states: Tensor, queries: Tensor, p: float) -> Tensor:
        """Apply the three projection layers and attend, by the fastest route. `queries` is `of_queries(states)`."""
        if self._folds(key, value):
            return self._folded(query(queries), states, key, value, p)
        if not self.only_needed and all(type(each) is Int8Linear for each in (query, key, value)):
            return self._unpadded(each_of([query, key, value], states))
        return self(query(queries), key(states), value(states), p)

    def _unpadded(self, projected: list[Tensor]) -> Tensor:
        """Attend without dropout or copies, by one fused call for each run of sequences of equal length.

        Batches for inference are sorted by length, so there are few runs. The saving matters in int8, where products are
        fast.
        """
        width, contexts = projected[0].shape[1], []
        runs = (flat.split([count * length for length, count in self._runs]) for flat in projected)
        for (length, count), *parts in zip(self._runs, *runs, strict=True):
            query, key, value = (part.view(count, length, self.heads, -1).transpose(1, 2) for part in parts)
            context = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
            contexts.append(context.transpose(1, 2).reshape(-1, width))
        return _join(contexts)

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """The length and the number of sequences in each run of sequences of equal length."""
        lengths = torch.cat([real.sum(3).flatten() for real in self._real]).tolist()
        return [(length, len(list(run))) for length, run in groupby(lengths)]

    def _folds(self, *projections: nn.Module) -> bool:
        """Return whether `_folded` can be used. It saves arithmetic but makes more calls, so it helps only on a CPU.

        It reads the weights directly, so the layers must not be sharded by ZeRO-3, adapted by LoRA, or quantised.
        """
        tier = self.tier
        one_each = max(self._queries.lengths) == 1 and len(tier.needed) == sum(tier.group_sizes)
        if not (self.only_needed and one_each and tier.real.device.type == "cpu"):
            return False
        return all(type(each) in (nn.Linear, Linear) and not hasattr(each.weight, "ds_id") for each in projections)

    def _folded(self, query: Tensor, states: Tensor, key: nn.Linear, value: nn.Linear, p: float) -> Tensor:
        """Attend with one query for each sequence, without computing the key or the value of any token.

        q·(Wx + b) = (Wᵀq)·x + q·b, and Σ a(Wx + b) = W(Σ ax) + bΣa, so both projections run once for each sequence.
        """
        tier, heads, width = self.tier, self.heads, states.shape[1]
        query = query.view(len(query), heads, -1) * (width // heads) ** -0.5
        probes = torch.einsum("shw,hwd->shd", query, key.weight.view(heads, -1, width))
        offsets = (query * key.bias.view(heads, -1)).sum(2, keepdim=True)
        sizes, lengths, masks = tier.group_sizes, tier.tokens.lengths, self._masks_for(None, query.dtype)
        moves = Moves(lengths, tier.real.cumsum(0) - 1, tier.real.nonzero()[:, 0])
        groups = _Pad.apply(states, moves, [size * length for size, length in zip(sizes, lengths, strict=True)])
        mixed, totals = [], []
        for probe, offset, group, mask in zip(probes.split(sizes), offsets.split(sizes), groups, masks, strict=True):
            tokens = group.view(len(probe), -1, width)
            weights = dropout((probe @ tokens.mT + offset + mask[:, 0]).softmax(2), p, training=True)
            mixed.append(weights @ tokens)
            totals.append(weights.sum(2, keepdim=True))
        context = torch.einsum("shd,hwd->shw", _join(mixed), value.weight.view(heads, -1, width))
        return (context + _join(totals) * value.bias.view(heads, -1)).flatten(1)


def _attend_group(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, p: float, scale: float) -> Tensor:
    if query.device.type != "cpu":  # only a GPU has a fused kernel that supports dropout
        return nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=p, scale=scale)
    scores = torch.add(mask, query @ key.transpose(2, 3), alpha=scale)
    return dropout(scores.softmax(3), p, training=True) @ value
