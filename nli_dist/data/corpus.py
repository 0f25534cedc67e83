"""A prepared set as training reads it: tokens, labels and named columns, with statistics of the whole set."""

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
ROW_ADDRESS = "nli_dist:place"
"""The column with a row's shard and its position in it. One number would not do, as fp32 counts only to 16 million."""
ROW_WEIGHT = "row_weight"
POSSIBLE_LABELS = "possible_labels"
DERIVED, SOURCE_ID = "derived", "source_id"
"""These columns hold a derived row's kind, and the id of the row that it was made from."""
SECOND_TWIN = "second_twin"
"""This column is 1 for a row that must be in the same batch as the row before it."""
TEACHER, BY_TEACHER, BY_RULE = "teacher", "labelled_by_teacher", "labelled_by_rule"
"""These columns hold a teacher's log-probabilities, 1 where a teacher gave the label, and 1 where a rule gave it."""
NO_SINGLE_LABEL = -100
"""The label number of a row that has several possible labels. torch's losses ignore this value."""


def label_indices(column: pa.ChunkedArray, labels: Alignment) -> np.ndarray:
    """Convert a column of label names to label numbers."""
    names = pc.unique(column)
    indices = np.array([labels.index(name) for name in names.to_pylist()], np.int64)
    return indices[pc.index_in(column, names).to_numpy()]


def possible_labels(column: pa.ChunkedArray, labels: Sequence[str]) -> np.ndarray:
    """Return a `[rows, labels]` mask of the labels that each row may have. `non-entailment` allows all but entailment."""
    names = pc.unique(column)
    table = [
        [label == name if name in labels else label != "entailment" for label in labels] for name in names.to_pylist()
    ]
    return np.array(table, bool)[pc.index_in(column, names).to_numpy()]


def one_label_each(table: pa.Table, labels: Sequence[str]) -> np.ndarray:
    """Return one label number for each row, for counts and linear experts.

    If a row has several possible labels, a hash of its premise picks one, so each is picked about equally often.
    """
    possible = possible_labels(table["label"], labels)
    counts = possible.sum(1)
    if counts.max() == 1:
        return possible.argmax(1)
    choice = (hash_texts(table["premise"], 3) % counts.astype(np.uint64)).astype(int)
    return (possible.cumsum(1) > choice[:, None]).argmax(1)


def token_pairs(table: pa.Table) -> Pairs:
    return Pairs(*(Ragged.from_arrow(table[name]) for name in TOKENS))


@dataclass
class Statistics:
    """Statistics of a set. Each is a sum over rows, so the statistics of its shards can be added together."""

    words: WordCounts
    artifact_labels: np.ndarray
    """The number of rows with each artifact and each label, as `[artifacts, labels]`."""
    moments: np.ndarray
    """The sums and the sums of squares of `REGRESSION_TARGETS`."""
    token_rows: np.ndarray
    """For each token id, the number of pairs that contain it."""
    lengths: Counter[int]
    """The number of pairs of each length in tokens, not counting special tokens."""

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
        """Return the mean and standard deviation of each of `REGRESSION_TARGETS`. A constant gets a deviation of 1."""
        mean, square = self.moments / self.rows
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return mean, np.where(deviation > 1e-6, deviation, 1.0)

    def aligned_labels(self, labels: Sequence[str]) -> dict[str, str]:
        """Return the most common label among the rows with each artifact."""
        return {
            name: labels[row.argmax()] for name, row in zip(ARTIFACTS, self.artifact_labels, strict=True) if row.any()
        }

    def longer_than(self, tokens: int) -> int:
        """Count the pairs that have more than this many tokens."""
        return sum(count for length, count in self.lengths.items() if length > tokens)

    def usual_length(self) -> int:
        """Return the 95th percentile of the pairs' lengths in tokens."""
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
    """Convert a `[rows, width]` array to an Arrow column of float32 lists."""
    return pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), values.shape[1])


def column_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Convert an Arrow column of equally long lists to a `[rows, width]` array."""
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), column.type.list_size)


@dataclass(frozen=True)
class LongRows:
    """What became of the training rows that do not fit `data.max_length`."""

    max_length: int
    """The length that no row now exceeds. It is above `data.max_length` if long rows are read whole."""
    windowed: int = 0
    by_evidence: int = 0
    """How many of the `windowed` rows had their window chosen by gold evidence."""
    too_long: int = 0
    """The number of rows that were left out."""


@dataclass(frozen=True)
class Corpus:
    """A prepared set. Its text, its tokens and its other columns are stored apart, with the same rows in each shard."""

    rows: Rows
    tokens: Shards
    columns: Mapping[str, Shards] = field(default_factory=dict)
    """The shards that hold each named column. A string column holds JSON."""
    original: Shards | None = None
    """If rows were added, the tokens of only the user's labelled rows. The statistics then describe those rows."""

    def __len__(self) -> int:
        return len(self.tokens)

    def read(self, index: int) -> pa.Table:
        """Read one shard, with the columns `TOKENS`, `label`, `ROW_ADDRESS` and those in `columns`."""
        sources = {**self.columns, **dict.fromkeys([*TOKENS, "label"], self.tokens)}
        tables = {shards: shards.read(index) for shards in set(sources.values())}
        table = pa.table({name: tables[shards][name] for name, shards in sources.items()})
        place = np.column_stack([np.full(len(table), index), np.arange(len(table))])
        return table.append_column(ROW_ADDRESS, matrix_column(place))

    def statistics(self) -> Statistics:
        return Statistics.from_json(((self.original or self.tokens).folder / STATISTICS).read_json())
