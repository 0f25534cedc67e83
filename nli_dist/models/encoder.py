"""Encoders: a Transformers model run on a packed batch, giving one vector for each row and readout."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nli_dist.data.packing import Layout, View, pack
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError
from nli_dist.models.attention import attend, attend_from_first, key_masks
from nli_dist.models.batch import Batch
from nli_dist.models.dropout import Dropout
from nli_dist.models.gelu import replace_gelu
from nli_dist.models.linear import Linear

PACKED = ("bert", "roberta", "xlm-roberta", "electra")
_CPU_GROUP_COST = 32_768  # in padded tokens × hidden width: what one more group's calls cost on a CPU


class Encoder(nn.Module):
    packed: bool

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__()
        replace_gelu(model)
        self.model = model
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.width: int = model.config.hidden_size
        self.narrow = model.get_input_embeddings().embedding_dim != self.width
        self.segments = getattr(model.config, "type_vocab_size", 0) > 1
        if getattr(model, "pooler", None) is not None:
            model.pooler = None  # no head reads it, and ZeRO expects a gradient for every weight

    @staticmethod
    def wrap(model: Any, tokenizer: PairTokenizer, max_length: int) -> "Encoder":
        packs = model.config.model_type in PACKED and not getattr(model.config, "is_decoder", False)
        return (PackedEncoder if packs else PaddedEncoder)(model, tokenizer, max_length)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def pack(self, views: Sequence[View]) -> Batch:
        device = self.device
        return Batch.of(pack(views, self._layout(device)), device)

    def forward(self, batch: Batch, soft: Tensor | None = None, *, with_first: bool = False) -> Tensor:
        """`[readouts, rows, width]`. `soft` is the table of soft tokens; `with_first` averages in the first layer."""
        states = self._read_states(batch, soft if len(batch.soft_at) else None, with_first)
        weighted = states.index_select(0, batch.pool_from).float() * batch.pool_weight[:, None]
        pooled = weighted.new_zeros(batch.readouts * batch.rows, self.width).index_add(0, batch.pool_to, weighted)
        return pooled.to(states.dtype).view(batch.readouts, batch.rows, self.width)

    def _layout(self, device: torch.device) -> Layout:
        raise NotImplementedError

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        """The last states of the tokens in `batch.read`."""
        raise NotImplementedError


def _insert(flat: Tensor, at: Tensor, batch: Batch, soft: Tensor) -> Tensor:
    return flat.index_copy(0, at, soft.index_select(0, batch.soft_rows).to(flat.dtype))


class PackedEncoder(Encoder):
    """BERT's family, with no padding through the linear layers, and the last layer only for tokens that are read.

    Under ZeRO-3 it only calls the model's own submodules, since their weights are whole only during a call.
    """

    packed = True

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__(model, tokenizer, max_length)
        self.heads: int = model.config.num_attention_heads
        self.position_offset = model.config.pad_token_id + 1 if "roberta" in model.config.model_type else 0
        for module in list(model.modules()):
            if isinstance(getattr(module, "dropout", None), nn.Dropout):
                module.dropout = Dropout(module.dropout.p)
            if type(module) is nn.Linear:
                module.__class__ = Linear
        self._after_attention = _after_attention
        self.train(model.training)

    def compile_layers(self, backend: Any = "inductor") -> None:
        """Compile the part of a layer that works token by token. Its one open size is the number of tokens, so one
        graph serves every batch and every layer but the last, whose few rows are not worth it."""
        self._after_attention = torch.compile(_after_attention, dynamic=True, backend=backend)

    def _layout(self, device: torch.device) -> Layout:
        cost = _CPU_GROUP_COST // self.width if device.type == "cpu" else None  # a GPU is bound by kernel launches
        return Layout(self.tokenizer, self.max_length, self.heads, cost)

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        states = self._embed(batch, soft)
        masks = key_masks(batch, states.dtype)
        *layers, last_layer = self.model.encoder.layer
        first = None
        for layer in layers:
            states = self._layer(layer, states, batch, masks, read_only=False)
            if with_first and first is None:
                first = states.index_select(0, batch.read)
        last = self._layer(last_layer, states, batch, masks, read_only=True)
        return last if first is None else (first + last) / 2

    def _embed(self, batch: Batch, soft: Tensor | None) -> Tensor:
        embeddings = self.model.embeddings
        states = embeddings.word_embeddings(batch.ids)
        if soft is not None and not self.narrow:
            states = _insert(states, batch.soft_at, batch, soft)
        states = states + embeddings.token_type_embeddings(
            batch.types if self.segments else torch.zeros_like(batch.types)
        )
        states = states + embeddings.position_embeddings(batch.positions + self.position_offset)
        states = embeddings.dropout(embeddings.LayerNorm(states))
        if self.narrow:
            states = self.model.embeddings_project(states)
            if soft is not None:
                states = _insert(states, batch.soft_at, batch, soft)
        return states

    def _layer(self, layer: Any, states: Tensor, batch: Batch, masks: list[Tensor], *, read_only: bool) -> Tensor:
        own = layer.attention.self
        kept, moves = (states.index_select(0, batch.read), batch.read_tokens) if read_only else (states, batch.tokens)
        p = own.dropout.p if self.training else 0.0
        if read_only and _folds_keys_and_values(own, batch):
            context = attend_from_first(own.query(kept), states, own.key, own.value, batch, masks, self.heads, p)
        else:
            context = attend(own.query(kept), own.key(states), own.value(states), batch, moves, masks, self.heads, p)
        return (_after_attention if read_only else self._after_attention)(layer, context, kept)


def _folds_keys_and_values(attention: Any, batch: Batch) -> bool:
    """It reads weights, which ZeRO-3 forbids, and trades arithmetic for calls, which a GPU would not gain by."""
    one_each = max(batch.read_tokens.lengths) == 1 and len(batch.read) == sum(batch.group_sizes)
    return one_each and batch.ids.device.type == "cpu" and not hasattr(attention.key.weight, "ds_id")


def _after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
    attended = layer.attention.output(context, states)
    return layer.output(layer.intermediate(attended), attended)


class PaddedEncoder(Encoder):
    """Any other encoder, through its own `forward` on one padded batch."""

    packed = False

    def __init__(self, model: Any, tokenizer: PairTokenizer, max_length: int) -> None:
        super().__init__(model, tokenizer, max_length)
        self.segments &= "token_type_ids" in inspect.signature(model.forward).parameters

    def _layout(self, device: torch.device) -> Layout:
        return Layout(self.tokenizer, self.max_length, heads=1, group_cost=None)

    def _read_states(self, batch: Batch, soft: Tensor | None, with_first: bool) -> Tensor:
        real = batch.real.view(batch.group_sizes[0], -1)
        pad_id = getattr(self.model.config, "pad_token_id", None) or 0
        inputs = {"input_ids": batch.ids[batch.tokens.pad].view_as(real).masked_fill(~real, pad_id)}
        if self.segments:
            inputs["token_type_ids"] = batch.types[batch.tokens.pad].view_as(real)

        def insert_soft(module: nn.Module, args: object, embedded: Tensor) -> Tensor:
            assert soft is not None
            return _insert(embedded.flatten(0, 1), batch.tokens.unpad[batch.soft_at], batch, soft).view_as(embedded)

        hook = None if soft is None else self._soft_entry().register_forward_hook(insert_soft)
        try:
            output = self.model(**inputs, attention_mask=real.long(), output_hidden_states=with_first)
        finally:
            if hook is not None:
                hook.remove()
        states = (output.hidden_states[1] + output.last_hidden_state) / 2 if with_first else output.last_hidden_state
        return states.flatten(0, 1).index_select(0, batch.tokens.unpad[batch.read])

    def _soft_entry(self) -> nn.Module:
        """The module whose output soft tokens replace: the word embeddings, or their projection if they are narrow."""
        words = self.model.get_input_embeddings()
        if not self.narrow:
            return words
        for module in self.model.modules():
            if isinstance(module, nn.Linear) and (module.in_features, module.out_features) == (
                words.embedding_dim,
                self.width,
            ):
                return module
        raise InputError(f"A {self.model.config.model_type} encoder has no place for soft tokens. Use another encoder.")
