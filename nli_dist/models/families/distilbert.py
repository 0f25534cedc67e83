"""DistilBERT: BERT's layer under other names, with no segments."""

from typing import Any

from torch import Tensor, nn

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import Family, InsertSoft


class DistilBert(Family):
    head_activation = "relu"

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.transformer.layer

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        embeddings = self.model.embeddings
        states = insert_soft(embeddings.word_embeddings(batch.ids)) + embeddings.position_embeddings(batch.positions)
        return embeddings.dropout(embeddings.LayerNorm(states))

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        own = layer.attention
        return attention.through(own.q_lin, own.k_lin, own.v_lin, states, queries, self.in_training(own.dropout.p))

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        attended, ffn = layer.sa_layer_norm(layer.attention.out_lin(context) + states), layer.ffn
        return layer.output_layer_norm(ffn.ff_chunk(attended) + attended)
