"""DeBERTa-v2 and v3: BERT's layer with disentangled attention, which also uses embeddings of relative positions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.models import deberta_v2

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch, to_device
from nli_dist.models.families.base import InsertSoft
from nli_dist.models.families.bert import Bert


@dataclass(frozen=True)
class _Distances:
    """The embeddings of the relative positions that occur in a batch. Short texts need only a few of them."""

    embeddings: Tensor
    rows: Tensor
    """The row of `embeddings` for each distance from `1 - longest` to `longest - 1`."""


class Deberta(Bert):
    @classmethod
    def runs(cls, config: Any) -> bool:
        """Return whether the model has the usual relative attention, and no convolution, which would need padded rows."""
        relative = getattr(config, "relative_attention", False) and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        return relative and not getattr(config, "conv_kernel_size", 0)

    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        embeddings, segments = self.model.embeddings, self.model.config.type_vocab_size
        states = embeddings.word_embeddings(batch.ids)
        if embeddings.embed_proj is None:
            states = insert_soft(states)
        if embeddings.position_embeddings is not None:
            states = states + embeddings.position_embeddings(batch.positions)
        if segments:
            states = states + embeddings.token_type_embeddings(batch.types * (segments > 1))
        if embeddings.embed_proj is not None:
            states = insert_soft(embeddings.embed_proj(states))
        return embeddings.dropout(embeddings.LayerNorm(states))

    def encode_positions(self, batch: Batch) -> _Distances:
        encoder, device = self.model.encoder, batch.ids.device
        span, distances = encoder.layer[0].attention.self.pos_ebd_size, torch.arange(1 - batch.longest, batch.longest)
        if encoder.position_buckets > 0:
            to_buckets = deberta_v2.modeling_deberta_v2.make_log_bucket_position
            distances = to_buckets(distances, encoder.position_buckets, encoder.max_relative_positions)
        used, rows = (distances.long() + span).clamp(0, 2 * span - 1).unique(return_inverse=True)
        embeddings = encoder.rel_embeddings(to_device(used.numpy(), device))
        if "layer_norm" in encoder.norm_rel_ebd:
            embeddings = encoder.LayerNorm(embeddings)
        return _Distances(embeddings, to_device(rows.numpy(), device))

    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        attn = layer.attention.self
        embeddings, width = attn.pos_dropout(positions.embeddings), attn.attention_head_size
        if attn.share_att_key:  # one call of each projection serves the tokens and the distances
            query, pos_query = attn.query_proj(torch.cat([queries, embeddings])).split([len(queries), len(embeddings)])
            key, pos_key = attn.key_proj(torch.cat([states, embeddings])).split([len(states), len(embeddings)])
        else:
            query, pos_query = attn.query_proj(queries), attn.pos_query_proj(embeddings)
            key, pos_key = attn.key_proj(states), attn.pos_key_proj(embeddings)
        scale = (3 * width) ** -0.5
        pos_query, pos_key = (each.unflatten(1, (-1, width)) * scale for each in (pos_query, pos_key))

        def bias(query: Tensor, key: Tensor, distances: Tensor) -> Tensor:
            rows = positions.rows[distances + len(positions.rows) // 2].expand(-1, attention.heads, -1, -1)
            to_distance = torch.einsum("shqw,dhw->shqd", query, pos_key).gather(3, rows)
            return to_distance + torch.einsum("shkw,dhw->shdk", key, pos_query).gather(2, rows)

        return attention(query, key, attn.value_proj(states), self.in_training(attn.dropout.p), scale=scale, bias=bias)
