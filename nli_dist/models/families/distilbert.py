"""DistilBERT: BERT's layer with other attribute names, and without segment ids."""

from typing import Any

from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import Family, InsertSoft


class DistilBert(Family):
    head_activation = "relu"
    layers_path = "transformer.layer"

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        embeddings = self.model.embeddings
        states = insert_soft(embeddings.word_embeddings(batch.ids)) + embeddings.position_embeddings(batch.positions)
        return embeddings.dropout(embeddings.LayerNorm(states))

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        attn = layer.attention
        return attention.through(attn.q_lin, attn.k_lin, attn.v_lin, states, queries, self.in_training(attn.dropout.p))

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        attended, ffn = layer.sa_layer_norm(layer.attention.out_lin(context) + states), layer.ffn
        return layer.output_layer_norm(ffn.ff_chunk(attended) + attended)
