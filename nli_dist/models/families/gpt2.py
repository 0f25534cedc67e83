"""GPT-2: a decoder with absolute positions, and a norm before each block."""

from typing import Any

from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import Family, InsertSoft
from nli_dist.models.heads import LINEAR


class Gpt2(Family):
    causal = True
    head_activation = LINEAR
    layers_path = "h"

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        return self.model.drop(insert_soft(self.model.wte(batch.ids)) + self.model.wpe(batch.positions))

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        attn = layer.attn
        query, key, value = attn.c_attn(layer.ln_1(states)).chunk(3, 1)
        p = self.in_training(attn.attn_dropout.p)
        return attention(attention.of_queries(query), key, value, p, scale=attn.scaling)

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        states = states + layer.attn.resid_dropout(layer.attn.c_proj(context))
        return states + layer.mlp(layer.ln_2(states))

    def final_norm(self, states: Tensor) -> Tensor:
        return self.model.ln_f(states)
