"""BERT, RoBERTa and ELECTRA: absolute positions, and a norm after each block."""

from typing import Any

import torch
from torch import Tensor

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch
from nli_dist.models.families.base import Family, InsertSoft


class Bert(Family):
    layers_path = "encoder.layer"

    @property
    def first_position(self) -> int:
        return 0

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        embeddings = self.model.embeddings
        types = batch.types if self.model.config.type_vocab_size > 1 else torch.zeros_like(batch.types)
        states = insert_soft(embeddings.word_embeddings(batch.ids)) + embeddings.token_type_embeddings(types)
        states = states + embeddings.position_embeddings(batch.positions + self.first_position)
        return embeddings.dropout(embeddings.LayerNorm(states))

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        attn = layer.attention.self
        return attention.through(attn.query, attn.key, attn.value, states, queries, self.in_training(attn.dropout.p))

    @staticmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        attended = layer.attention.output(context, states)
        return layer.output(layer.intermediate(attended), attended)


class Roberta(Bert):
    @property
    def first_position(self) -> int:
        return self.model.config.pad_token_id + 1


class Electra(Bert):
    head_activation = "gelu"

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        """Embed the tokens. If the embeddings are projected to a larger width, soft tokens are inserted after that."""
        if not hasattr(self.model, "embeddings_project"):
            return super().embed(batch, insert_soft)
        return insert_soft(self.model.embeddings_project(super().embed(batch, lambda words: words)))
