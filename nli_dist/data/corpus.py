"""A set as training reads it: a table of tokens, labels and named columns, and statistics of the whole."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.rows import Rows, hash_texts
from nli_dist.data.tokens import Pairs, Ragged
from nli_dist.io.cache import Shards
from nli_dist.labels import Alignment
from nli_dist.text.artifacts import ARTIFACTS
from nli_dist.text.words import WordCounts

STATISTICS = "statistics.json"
REGRESSION_TARGETS = ("length_difference", "overlap")
ARTIFACT_COLUMNS = (*REGRESSION_TARGETS, "hypothesis_length", "negation", "contiguous")
TOKENS = ("premise_tokens", "hypothesis_tokens")
ID = "id"
PLACE = "nli_dist:place"
"""A row's shard and its position there: two numbers, since workers exchange fp32, which counts only to 16 million."""
ROW_WEIGHT = "row_weight"
POSSIBLE_LABELS = "possible_labels"
DERIVED, SOURCE_ID = "derived", "source_id"
"""For a derived row, its kind and the id of the row that it was made from."""
SECOND_TWIN = "second_twin"
"""1 for a row that is trained on together with the row before it."""
TEACHER, BY_TEACHER, BY_RULE = "teacher", "labelled_by_teacher", "labelled_by_rule"
"""A teacher's log-probabilities, and 1 where a row's label is a teacher's guess, or is true by construction."""
NO_SINGLE_LABEL = -100
"""The label of a row that has several possible ones. It is the one that torch's losses ignore."""


def label_indices(column: pa.ChunkedArray, labels: Alignment) -> np.ndarray:
    names = pc.unique(column)
    indices = np.array([labels.index(name) for name in names.to_pylist()], np.int64)
    return indices[pc.index_in(column, names).to_numpy()]


def possible_labels(column: pa.ChunkedArray, labels: Sequence[str]) -> np.ndarray:
    """`[rows, labels]`, true where a row may have that label. `non-entailment` is any label but entailment."""
    names = pc.unique(column)
    table = [
        [label == name if name in labels else label != "entailment" for label in labels] for name in names.to_pylist()
    ]
    return np.array(table, bool)[pc.index_in(column, names).to_numpy()]


def one_label_each(table: pa.Table, labels: Sequence[str]) -> np.ndarray:
    """A label number for each row, for counts and linear experts. Rows with several are dealt evenly among those."""
    possible = possible_labels(table["label"], labels)
    counts = possible.sum(1)
    choice = (
        (hash_texts(table["premise"], 3) % counts.astype(np.uint64)).astype(int) if counts.max() > 1 else counts - 1
    )
    return (possible.cumsum(1) > choice[:, None]).argmax(1)


def token_pairs(table: pa.Table) -> Pairs:
    return Pairs(*(Ragged.from_arrow(table[name]) for name in TOKENS))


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

    def usual_length(self) -> int:
        """The tokens that 95% of the pairs have at most."""
        lengths, counts = zip(*sorted(self.lengths.items()), strict=True)
        return lengths[int(np.searchsorted(np.cumsum(counts), 0.95 * sum(counts)))]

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


def matrix_column(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), values.shape[1])


def column_matrix(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), column.type.list_size)


@dataclass(frozen=True)
class Corpus:
    """A prepared set: its text, its tokens and labels, and further columns by name, all sharded alike."""

    rows: Rows
    tokens: Shards
    columns: Mapping[str, Shards] = field(default_factory=dict)
    """Where each column is kept. A string column holds JSON."""
    original: Shards | None = None
    """Where rows were added, the tokens of the user's labelled rows alone. The statistics are theirs."""

    def __len__(self) -> int:
        return len(self.tokens)

    def read(self, index: int) -> pa.Table:
        """One shard's `TOKENS`, `label`, `PLACE` and `columns`."""
        places = {**self.columns, **dict.fromkeys([*TOKENS, "label"], self.tokens)}
        tables = {shards: shards.read(index) for shards in set(places.values())}
        table = pa.table({name: tables[shards][name] for name, shards in places.items()})
        place = np.column_stack([np.full(len(table), index), np.arange(len(table))])
        return table.append_column(PLACE, matrix_column(place))

    def statistics(self) -> Statistics:
        return Statistics.from_json(((self.original or self.tokens).folder / STATISTICS).read_json())
