"""The stage that computes tokens, label numbers and artifact features, and gathers the set's statistics as it goes."""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import (
    ARTIFACT_COLUMNS,
    ID,
    NO_SINGLE_LABEL,
    POSSIBLE_LABELS,
    REGRESSION_TARGETS,
    STATISTICS,
    TOKENS,
    Statistics,
    matrix_column,
    one_label_each,
    possible_labels,
)
from nli_dist.data.rows import Rows
from nli_dist.data.stages.workspace import Workspace
from nli_dist.data.tokens import Pairs, PairTokenizer
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location
from nli_dist.text.artifacts import Artifacts
from nli_dist.text.words import WordCounts


def tokenise(workspace: Workspace, rows: Rows) -> Shards:
    """Return the tokenised shards, building them if necessary. Their folder also holds the set's `Statistics`."""
    tokenizer, labels, version = workspace.tokenizer, workspace.labels, workspace.rules.words_version

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_shards, rows.shards, folder, tokenizer, labels, version)
        (folder / STATISTICS).write_json(reduce(iadd, workspace.map_shards(work, len(rows.shards.sizes))).to_json())
        return {"rows": rows.key}

    folder, _ = workspace.cache.entry("tokens", (rows.key, tokenizer.fingerprint, labels, version), build)
    return Shards(folder, rows.shards.sizes)


def _write_shards(
    text: Shards, folder: Location, tokenizer: PairTokenizer, labels: Sequence[str], version: int, indices: range
) -> Statistics:
    def write(index: int) -> Statistics:
        table, statistics = _tokenise(text.read(index), tokenizer, labels, version)
        write_shard(folder, index, table)
        return statistics

    return reduce(iadd, map(write, indices))


def _tokenise(
    text: pa.Table, tokenizer: PairTokenizer, labels: Sequence[str], version: int
) -> tuple[pa.Table, Statistics]:
    premises, hypotheses = text["premise"].to_pylist(), text["hypothesis"].to_pylist()
    possible, counted_as = possible_labels(text["label"], labels), one_label_each(text, labels)
    pairs = tokenizer.pairs(premises, hypotheses)
    artifacts = Artifacts.of(premises, hypotheses, version=version)
    targets = np.stack([getattr(artifacts, name) for name in REGRESSION_TARGETS])
    statistics = Statistics(
        WordCounts.of(hypotheses, counted_as.tolist(), len(labels), version=version),
        np.stack([np.bincount(counted_as[flag], minlength=len(labels)) for flag in artifacts.flags().values()]),
        np.stack([targets.sum(1), (targets**2).sum(1)]),
        _token_rows(pairs, tokenizer.vocabulary_size),
        Counter((pairs.premise.lengths + pairs.hypothesis.lengths).tolist()),
    )
    columns = {
        **dict(zip(TOKENS, (pairs.premise.to_arrow(), pairs.hypothesis.to_arrow()), strict=True)),
        "label": np.where(possible.sum(1) == 1, counted_as, NO_SINGLE_LABEL),
        POSSIBLE_LABELS: matrix_column(possible),
        ID: text[ID],
        **{name: getattr(artifacts, name).astype(np.float32) for name in ARTIFACT_COLUMNS},
    }
    return pa.table(columns), statistics


def _token_rows(pairs: Pairs, vocabulary: int) -> np.ndarray:
    """Count the pairs that contain each token id."""
    cells = [
        np.repeat(np.arange(len(pairs)), t.lengths) * vocabulary + t.values for t in (pairs.premise, pairs.hypothesis)
    ]
    return np.bincount(np.unique(np.concatenate(cells)) % vocabulary, minlength=vocabulary)
