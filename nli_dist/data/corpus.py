"""A tokenised set, and the statistics that one pass over it gathers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.artifacts import ARTIFACTS, Artifacts
from nli_dist.data.cache import Shards
from nli_dist.data.rows import Rows
from nli_dist.data.tokens import Pairs, PairTokenizer
from nli_dist.data.words import WordCounts
from nli_dist.labels import Alignment
from nli_dist.storage import Location

STATISTICS = "statistics.json"
REGRESSION_TARGETS = ("length_difference", "overlap")


def label_indices(column: pa.ChunkedArray, labels: Alignment) -> np.ndarray:
    names = pc.unique(column)
    indices = np.array([labels.index(name) for name in names.to_pylist()], np.int64)
    return indices[pc.index_in(column, names).to_numpy()]


@dataclass
class Statistics:
    """Sums over rows, so that those of a set's parts add up to the whole's."""

    words: WordCounts
    artifact_labels: np.ndarray
    """`[artifact, label]` row counts."""
    moments: np.ndarray
    """The sums and the sums of squares of `REGRESSION_TARGETS`."""
    token_rows: np.ndarray
    """For each token id, the number of pairs that hold it."""
    lengths: Counter[int]
    """How many pairs have each number of tokens, special ones aside."""

    def __iadd__(self, other: "Statistics") -> Self:
        self.words += other.words
        self.artifact_labels = self.artifact_labels + other.artifact_labels
        self.moments = self.moments + other.moments
        self.token_rows = self.token_rows + other.token_rows
        self.lengths.update(other.lengths)
        return self

    @property
    def rows(self) -> int:
        return sum(self.words.rows)

    def mean_and_deviation(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `REGRESSION_TARGETS`. A target that never varies gets a deviation of 1."""
        mean, square = self.moments / self.rows
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return mean, np.where(deviation > 1e-6, deviation, 1.0)

    def aligned_labels(self, labels: Sequence[str]) -> dict[str, str]:
        """The label that each artifact most often has."""
        return {
            name: labels[row.argmax()] for name, row in zip(ARTIFACTS, self.artifact_labels, strict=True) if row.any()
        }

    def longer_than(self, tokens: int) -> int:
        return sum(count for length, count in self.lengths.items() if length > tokens)

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("artifact_labels", "moments", "token_rows")}
        return {"rows": self.words.rows, "words": self.words.counts, "lengths": list(self.lengths.items()), **arrays}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Statistics":
        return Statistics(
            WordCounts(stored["rows"], [Counter(counts) for counts in stored["words"]]),
            np.array(stored["artifact_labels"]),
            np.array(stored["moments"]),
            np.array(stored["token_rows"]),
            Counter(dict(stored["lengths"])),
        )


def tokenise(text: pa.Table, tokenizer: PairTokenizer, labels: Alignment) -> tuple[pa.Table, Statistics]:
    """One shard of `Rows` as the shard that training reads, with its statistics."""
    premises, hypotheses = text["premise"].to_pylist(), text["hypothesis"].to_pylist()
    gold = label_indices(text["label"], labels)
    pairs = tokenizer.pairs(premises, hypotheses)
    artifacts = Artifacts.of(premises, hypotheses)
    targets = np.stack([getattr(artifacts, name) for name in REGRESSION_TARGETS])
    n_labels = len(labels.labels)
    statistics = Statistics(
        WordCounts.of(hypotheses, gold.tolist(), n_labels),
        np.stack([np.bincount(gold[flag], minlength=n_labels) for flag in artifacts.flags().values()]),
        np.stack([targets.sum(1), (targets**2).sum(1)]),
        _token_rows(pairs, tokenizer.vocabulary_size),
        Counter((pairs.premise.lengths + pairs.hypothesis.lengths).tolist()),
    )
    columns = {"premise": pairs.premise.to_arrow(), "hypothesis": pairs.hypothesis.to_arrow(), "label": gold}
    return pa.table(columns | dict(zip(REGRESSION_TARGETS, targets.astype(np.float32), strict=True))), statistics


def _token_rows(pairs: Pairs, vocabulary: int) -> np.ndarray:
    cells = [
        np.repeat(np.arange(len(pairs)), t.lengths) * vocabulary + t.values for t in (pairs.premise, pairs.hypothesis)
    ]
    return np.bincount(np.unique(np.concatenate(cells)) % vocabulary, minlength=vocabulary)


def matrix_column(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), values.shape[1])


def column_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), column.type.list_size)


@dataclass(frozen=True)
class Corpus:
    """A prepared set: its text, its tokens, and shortcut experts' log-probabilities, all sharded alike."""

    rows: Rows
    tokens: Shards
    experts: tuple[Shards, ...] = ()

    def __len__(self) -> int:
        return len(self.tokens)

    def read(self, index: int) -> pa.Table:
        """A shard of tokens and targets. With experts, `expert` holds the log of their normalised product."""
        table = self.tokens.read(index)
        if not self.experts:
            return table
        product = np.sum([column_matrix(expert.read(index)["expert"]) for expert in self.experts], axis=0)
        return table.append_column("expert", matrix_column(product - np.logaddexp.reduce(product, 1, keepdims=True)))

    @property
    def statistics_file(self) -> Location:
        return self.tokens.folder / STATISTICS

    def statistics(self) -> Statistics:
        return Statistics.from_json(self.statistics_file.read_json())
