"""ModernBERT: rotary positions, alternating local and global attention, a norm before each block, and a gated MLP."""

from typing import Any

from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import InsertSoft
from nli_dist.models.families.rotary import RotaryFamily, rotate
from nli_dist.models.heads import NORMED


class ModernBert(RotaryFamily):
    head_activation = NORMED

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        embeddings = self.model.embeddings
        return embeddings.drop(embeddings.norm(insert_soft(embeddings.tok_embeddings(batch.ids))))

    def encode_positions(self, batch: Batch) -> dict[str, Tensor]:
        return {kind: self.rotary_table(batch, kind) for kind in dict.fromkeys(self.model.config.layer_types)}

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        query, key, value = layer.attn.Wqkv(layer.attn_norm(states)).chunk(3, 1)
        query, key = rotate(attention.of_queries(query), key, positions[layer.attention_type], attention)
        reach = self.model.config.sliding_window if layer.attention_type == "sliding_attention" else None
        return attention(query, key, value, self.in_training(layer.attn.attention_dropout), reach=reach)

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        states = states + layer.attn.out_drop(layer.attn.Wo(context))
        return states + layer.mlp(layer.mlp_norm(states))

    def final_norm(self, states: Tensor) -> Tensor:
        return self.model.final_norm(states)
