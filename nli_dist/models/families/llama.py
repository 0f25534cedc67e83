"""Llama, Mistral and Qwen: decoders with rotary positions, shared key and value heads, and a norm before each block."""

from typing import Any

from torch import Tensor, nn

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import Family, InsertSoft
from nli_dist.models.families.rotary import Rotary, rotate
from nli_dist.models.heads import LINEAR


class Llama(Family):
    causal = True
    head_activation = LINEAR

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._rotary = Rotary(model.rotary_emb)

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.layers

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        return insert_soft(self.model.embed_tokens(batch.ids))

    def encode_positions(self, batch: Batch) -> Tensor:
        return self._rotary.table(batch)

    def window(self, layer: Any) -> int | None:
        """How many tokens a query sees, with itself. None is all before it."""
        return None

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        own, normed, window = layer.self_attn, layer.input_layernorm(states), self.window(layer)
        query, key = own.q_proj(attention.of_queries(normed)), own.k_proj(normed)
        if hasattr(own, "q_norm"):  # Qwen3 normalises each head
            query = own.q_norm(query.unflatten(1, (-1, own.head_dim))).flatten(1)
            key = own.k_norm(key.unflatten(1, (-1, own.head_dim))).flatten(1)
        value, p = own.v_proj(normed), self.in_training(own.attention_dropout)
        query, key = rotate(query.to(value.dtype), key.to(value.dtype), positions, attention)
        return attention(query, key, value, p, reach=None if window is None else window - 1)

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        states = states + layer.self_attn.o_proj(context)
        return states + layer.mlp(layer.post_attention_layernorm(states))

    def final_norm(self, states: Tensor) -> Tensor:
        return self.model.norm(states)


class Mistral(Llama):
    def window(self, layer: Any) -> int | None:
        return self.model.config.sliding_window


class Qwen(Llama):
    def window(self, layer: Any) -> int | None:
        return layer.self_attn.sliding_window
