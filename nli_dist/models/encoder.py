"""Run a Transformers model on a packed batch, and pool its hidden states into one vector for each row and readout."""

import inspect
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.data.packing import Layout, Summary, View, pack
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError
from nli_dist.models.attention import Attention, without_cudnn_attention
from nli_dist.models.batch import Batch
from nli_dist.models.cpu_kernels.dropout import Dropout
from nli_dist.models.cpu_kernels.gelu import replace_gelu
from nli_dist.models.cpu_kernels.linear import Linear
from nli_dist.models.families import FAMILIES, packed_family
from nli_dist.models.lengths import isolated_pass

SUMMARY_KEY = "nli_dist_summary"
"""The config key that overrides a family's pooling, for a head that was taken from a Hugging Face classifier."""
_CPU_GROUP_COST = 32_768  # the overhead of one more attention group on a CPU, in padded tokens × hidden width


class Encoder(nn.Module):
    packed: bool
    pads_attention = True
    """If false, a packed encoder attends separately for each length, so other rows cannot change a row's rounding."""

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__()
        replace_gelu(model)
        self.model = model
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.width: int = model.config.hidden_size
        self.segments = getattr(model.config, "type_vocab_size", 0) > 1
        family = packed_family(model.config)
        self.summary: Summary = getattr(model.config, SUMMARY_KEY, "last" if family and family.causal else "first")
        self.head_activation = family.head_activation if family else "tanh"
        """The activation of a new head. It matches the family's Transformers classifier, so that `export` works."""
        if getattr(model, "pooler", None) is not None:
            model.pooler = None  # no head reads it, and ZeRO expects a gradient for every weight

    @staticmethod
    def wrap(model: Any, tokenizer: PairTokenizer, max_length: int) -> "Encoder":
        return (PackedEncoder if packed_family(model.config) else PaddedEncoder)(model, tokenizer, max_length)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def pack(self, views: Sequence[View]) -> Batch:
        device = self.device
        return Batch.of(pack(views, self._layout(device)), device)

    def forward(self, batch: Batch, soft: Tensor | None = None, *, with_first: bool = False) -> Tensor:
        """Return the pooled states, with the shape `[readouts, rows, width]`.

        `soft` has the embeddings of the soft tokens. `with_first` averages the first layer's states with the last
        layer's.
        """
        with without_cudnn_attention():
            states = self._read_states(batch, soft if len(batch.soft_at) else None, with_first)
        weighted = states.index_select(0, batch.pool_from).float() * batch.pool_weight[:, None]
        pooled = weighted.new_zeros(batch.readouts * batch.rows, self.width).index_add(0, batch.pool_to, weighted)
        return pooled.to(states.dtype).view(batch.readouts, batch.rows, self.width)

    def _layout(self, device: torch.device) -> Layout:
        raise NotImplementedError

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        """Return the final hidden states of the tokens in `batch.read`."""
        raise NotImplementedError


def _insert(flat: Tensor, at: Tensor, batch: Batch, soft: Tensor) -> Tensor:
    return flat.index_copy(0, at, soft.index_select(0, batch.soft_rows).to(flat.dtype))


class PackedEncoder(Encoder):
    """An encoder with a `Family`. Its linear layers see no padding, and its last layer runs only for pooled tokens.

    It calls the model's submodules and does not read their weights, because ZeRO-3 gathers weights only during a call.
    """

    packed = True

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__(model, tokenizer, max_length)
        self.family = FAMILIES[model.config.model_type](model)
        self.heads: int = model.config.num_attention_heads
        for module in list(model.modules()):
            if type(module) is nn.Dropout:
                module.__class__ = Dropout
            if type(module) is nn.Linear:
                module.__class__ = Linear
        self._after_attention = self.family.after_attention
        self.train(model.training)

    def compile_layers(self, backend: Any = "inductor") -> None:
        """Compile the part of a layer that follows attention. The last layer has few rows, and is not compiled.

        The number of tokens is the only dynamic size, so one graph serves every batch and every layer.
        """
        self._after_attention = torch.compile(self.family.after_attention, dynamic=True, backend=backend)

    def _layout(self, device: torch.device) -> Layout:
        cost = _CPU_GROUP_COST // self.width if device.type == "cpu" else None  # a GPU is bound by kernel launches
        cost = cost if self.pads_attention else 0
        return Layout(self.tokenizer, self.max_length, self.heads, cost, len(self.family.layers), self.summary)

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        family, layers = self.family, list(self.family.layers)
        states = family.embed(batch, lambda flat: flat if soft is None else _insert(flat, batch.soft_at, batch, soft))
        positions = family.encode_positions(batch)
        first, read = None, []
        for tier in batch.tiers:
            whole = Attention(tier, self.heads, causal=family.causal, only_needed=False)
            closing = Attention(tier, self.heads, causal=family.causal, only_needed=True)
            for number in tier.layers:
                attention = closing if number == tier.layers[-1] else whole
                queries = attention.of_queries(states)
                context = family.attend(layers[number], states, queries, attention, positions)
                after_attention = self._after_attention if attention is whole else family.after_attention
                states = after_attention(layers[number], context, queries)
                if with_first and number == 0 and len(layers) > 1:
                    at = batch.read if attention is whole else torch.searchsorted(tier.needed, batch.read)
                    first = states.index_select(0, at)
            if tier is not batch.tiers[-1]:
                read.append(states.index_select(0, tier.read))
                states = states.index_select(0, tier.going_on)
        last = family.final_norm(torch.cat([*read, states]) if read else states)
        return last if first is None else (first + last) / 2


class PaddedEncoder(Encoder):
    """An encoder without a `Family`. It calls the Transformers model's `forward` on one padded batch."""

    packed = False

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__(model, tokenizer, max_length)
        self.segments &= "token_type_ids" in inspect.signature(model.forward).parameters

    def pack(self, views: Sequence[View]) -> Batch:
        if any(view.layers is not None for view in views):
            raise InputError(f"A {self.model.config.model_type} encoder cannot run a view through fewer layers.")
        return super().pack(views)

    def _layout(self, device: torch.device) -> Layout:
        return Layout(self.tokenizer, self.max_length, heads=1, group_cost=None, depth=1, summary=self.summary)

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        (tier,) = batch.tiers
        real = tier.real.view(tier.group_sizes[0], -1)
        pad_id = getattr(self.model.config, "pad_token_id", None) or 0
        inputs = {"input_ids": batch.ids[tier.tokens.pad].view_as(real).masked_fill(~real, pad_id)}
        if self.segments:
            inputs["token_type_ids"] = batch.types[tier.tokens.pad].view_as(real)

        thread = threading.get_ident()

        def insert_soft(module: nn.Module, args: object, embedded: Tensor) -> Tensor:
            assert soft is not None
            if threading.get_ident() != thread:  # A server's threads share the module, and so see each other's hooks.
                return embedded
            return _insert(embedded.flatten(0, 1), tier.tokens.unpad[batch.soft_at], batch, soft).view_as(embedded)

        # Transformers makes the host wait to see whether a mask hides anything, unless the mask has its final shape.
        mask = real.long()
        if real.is_cuda and self.model.config.model_type == "albert":
            mask = (~real[:, None, None]).to(self.model.dtype) * torch.finfo(self.model.dtype).min
        hook = None if soft is None else self._soft_entry().register_forward_hook(insert_soft)
        try:
            with isolated_pass(self.model, real.shape[1]):
                output = self.model(**inputs, attention_mask=mask, output_hidden_states=with_first)
        finally:
            if hook is not None:
                hook.remove()
        states = (output.hidden_states[1] + output.last_hidden_state) / 2 if with_first else output.last_hidden_state
        return states.flatten(0, 1).index_select(0, tier.tokens.unpad[batch.read])

    def _soft_entry(self) -> nn.Module:
        """Return the module whose output soft tokens replace: the word embeddings, or their projection if they have one."""
        words = self.model.get_input_embeddings()
        if words.embedding_dim == self.width:
            return words
        shape = words.embedding_dim, self.width
        for module in self.model.modules():
            if isinstance(module, nn.Linear) and (module.in_features, module.out_features) == shape:
                return module
        raise InputError(f"A {self.model.config.model_type} encoder has no place for soft tokens. Use another encoder.")
