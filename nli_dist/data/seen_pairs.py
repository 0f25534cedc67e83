"""Hashes of the pairs that a model was trained on. They are saved with the model, and the promotion gate reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.numpy

from nli_dist.data.overlap import row_hashes
from nli_dist.data.repeats import is_in_sorted
from nli_dist.data.rows import Rows
from nli_dist.io.storage import Location

FILE = "training_pairs.safetensors"
"""The file's name in a model's folder. Models have it since format 4, and it shares the model's format version."""


@dataclass(frozen=True)
class SeenPairs:
    hashes: np.ndarray
    """The distinct hashes, in sorted order."""

    @staticmethod
    def of(sets: Iterable[Rows], earlier: "SeenPairs | None" = None) -> "SeenPairs":
        """Collect the pairs of these sets, and add the `earlier` ones."""
        parts = [row_hashes(table)[0].copy() for rows in sets for table in rows.shards]
        return SeenPairs(np.unique(np.concatenate(parts if earlier is None else [*parts, earlier.hashes])))

    @staticmethod
    def stored_in(folder: Location) -> "SeenPairs | None":
        return SeenPairs(safetensors.numpy.load((folder / FILE).read())["pairs"]) if (folder / FILE).exists() else None

    def store_in(self, folder: Location) -> None:
        (folder / FILE).write(safetensors.numpy.save({"pairs": self.hashes}))

    def has(self, table: pa.Table) -> np.ndarray:
        """Return which of the table's rows have one of these pairs."""
        return is_in_sorted(row_hashes(table)[0], self.hashes)
