"""Tokens, statistics and experts' predictions for a set, made on Ray Data and kept in the cache."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from nli_dist.data.cache import Cache, Shards, write_shard
from nli_dist.data.corpus import STATISTICS, Corpus, Statistics, matrix_column, tokenise
from nli_dist.data.rows import Rows
from nli_dist.data.tokens import PairTokenizer
from nli_dist.labels import Alignment, align
from nli_dist.models.fitting import Predictions, Predictor
from nli_dist.runtime.passes import map_shards
from nli_dist.storage import Location


def prepare(
    rows: Rows, tokenizer: PairTokenizer, labels: Sequence[str], cache: Cache, experts: Sequence[Predictions] = ()
) -> Corpus:
    def build(folder: Location) -> dict[str, Any]:
        work = partial(_tokenise_shards, rows.shards, folder, tokenizer, align(labels, rows.label_counts))
        parts = map_shards(work, len(rows.shards.sizes))
        total = next(parts)
        for part in parts:
            total += part
        (folder / STATISTICS).write_json(total.to_json())
        return {"rows": rows.key}

    folder, _ = cache.entry("tokens", (rows.key, tokenizer.fingerprint, labels), build)
    return Corpus(rows, Shards(folder, rows.shards.sizes), tuple(_predict(rows, expert, cache) for expert in experts))


def _tokenise_shards(
    text: Shards, folder: Location, tokenizer: PairTokenizer, labels: Alignment, indices: range
) -> Statistics:
    total = None
    for index in indices:
        table, statistics = tokenise(text.read(index), tokenizer, labels)
        write_shard(folder, index, table)
        if total is not None:
            statistics += total
        total = statistics
    assert total is not None
    return total


def _predict(rows: Rows, expert: Predictions, cache: Cache) -> Shards:
    def build(folder: Location) -> dict[str, Any]:
        work = partial(_predict_shards, rows.shards, folder, expert.load)
        return {"rows": rows.key, "predicted": sum(map_shards(work, len(rows.shards.sizes), gpus=expert.gpus))}

    return Shards(cache.entry("predictions", (rows.key, *expert.key), build)[0], rows.shards.sizes)


def _predict_shards(text: Shards, folder: Location, load: Callable[[], Predictor], indices: range) -> int:
    predict = load()
    for index in indices:
        write_shard(folder, index, pa.table({"expert": matrix_column(predict(text.read(index)))}))
    return sum(text.sizes[index] for index in indices)
