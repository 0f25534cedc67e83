"""The pairs that a model was trained on, as hashes that are saved with it. The promotion gate reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.numpy

from nli_dist.data.overlap import row_hashes
from nli_dist.data.rows import Rows
from nli_dist.io.storage import Location

FILE = "training_pairs.safetensors"
"""Its name in a model's folder. Models have it from format 4, which is its version too."""


@dataclass(frozen=True)
class SeenPairs:
    hashes: np.ndarray
    """They are sorted, and each stands once."""

    @staticmethod
    def of(sets: Iterable[Rows], earlier: "SeenPairs | None" = None) -> "SeenPairs":
        """The pairs of the sets, together with the `earlier` ones."""
        parts = [row_hashes(table)[0].copy() for rows in sets for table in rows.shards]
        return SeenPairs(np.unique(np.concatenate(parts if earlier is None else [*parts, earlier.hashes])))

    @staticmethod
    def stored_in(folder: Location) -> "SeenPairs | None":
        return SeenPairs(safetensors.numpy.load((folder / FILE).read())["pairs"]) if (folder / FILE).exists() else None

    def store_in(self, folder: Location) -> None:
        (folder / FILE).write(safetensors.numpy.save({"pairs": self.hashes}))

    def has(self, table: pa.Table) -> np.ndarray:
        """Which of the table's rows have one of these pairs."""
        wanted = row_hashes(table)[0]
        return self.hashes[np.minimum(np.searchsorted(self.hashes, wanted), len(self.hashes) - 1)] == wanted
