"""Llama, Mistral and Qwen: decoders with rotary positions, shared key and value heads, and a norm before each block."""

from typing import Any

from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import InsertSoft
from nli_dist.models.families.rotary import RotaryFamily, rotate
from nli_dist.models.heads import LINEAR


class Llama(RotaryFamily):
    causal = True
    head_activation = LINEAR

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        return insert_soft(self.model.embed_tokens(batch.ids))

    def encode_positions(self, batch: Batch) -> Tensor:
        return self.rotary_table(batch)

    def window(self, layer: Any) -> int | None:
        """Return the size of the layer's sliding window, including the query itself, or None if it has no window."""
        return None

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        attn, normed, window = layer.self_attn, layer.input_layernorm(states), self.window(layer)
        query, key = attn.q_proj(attention.of_queries(normed)), attn.k_proj(normed)
        if hasattr(attn, "q_norm"):  # Qwen3 normalises each head
            query = attn.q_norm(query.unflatten(1, (-1, attn.head_dim))).flatten(1)
            key = attn.k_norm(key.unflatten(1, (-1, attn.head_dim))).flatten(1)
        value, p = attn.v_proj(normed), self.in_training(attn.attention_dropout)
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
