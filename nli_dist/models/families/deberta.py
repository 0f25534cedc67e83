"""DeBERTa-v2 and v3: BERT's layer with disentangled attention, which also uses embeddings of relative positions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.models import deberta_v2

from nli_dist.models.attention import Attention, ScoreBias
from nli_dist.models.batch import Batch, to_device
from nli_dist.models.families.base import InsertSoft
from nli_dist.models.families.bert import Bert

_BLOCK = 64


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

        def of_few(query: Tensor, key: Tensor, distances: Tensor) -> Tensor:
            rows = positions.rows[distances + len(positions.rows) // 2].expand(-1, attention.heads, -1, -1)
            to_distance = torch.einsum("shqw,dhw->shqd", query, pos_key).gather(3, rows)
            return to_distance + torch.einsum("shkw,dhw->shdk", key, pos_query).gather(2, rows)

        bias: ScoreBias = of_few
        if not attention.only_needed:
            tables = pos_key.index_select(0, positions.rows.flip(0)), pos_query.index_select(0, positions.rows)
            bias = partial(_bias_of_all, *tables)
        return attention(query, key, attn.value_proj(states), self.in_training(attn.dropout.p), scale=scale, bias=bias)


def _bias_of_all(pos_key: Tensor, pos_query: Tensor, query: Tensor, key: Tensor, distances: Tensor) -> Tensor:
    """Return the two positional terms of the scores, for a layer in which every token is a query."""
    return _by_distance(query, pos_key) + _by_distance(key, pos_query).mT


def _by_distance(tokens: Tensor, table: Tensor) -> Tensor:
    """Return `[sequences, heads, i, j]` products of token i with the row of `table` that lies j − i past its middle.

    Each token needs the same rows as the one before it, moved by one. So the products are picked by reading them with
    a row length that is one too short, which is faster than a gather. On a CPU the tokens go in blocks, since a block
    needs fewer rows of the table than a whole sequence does.
    """
    length, parts = tokens.shape[2], []
    end = len(table) // 2 + length
    for block in tokens.split(_BLOCK if tokens.device.type == "cpu" else length, 2):
        size = block.shape[2]
        reach = length + size - 1
        products = torch.einsum("shtw,dhw->hstd", block, table[end - reach : end]).flatten(2)
        parts.append(products[..., size - 1 :].unfold(2, length, max(reach - 1, 1)))
        end -= size
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 2)).transpose(0, 1)
