"""Training dynamics (Swayamdipta et al., 2020): the probability of each training row's label, each time it was seen.

The probabilities come from the training steps, so they need no extra pass. A part file is written with each checkpoint,
and when the run ends the parts are summarised by row.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from nli_dist.data.corpus import ROW_ADDRESS
from nli_dist.data.repeats import row_keys
from nli_dist.data.rows import Rows
from nli_dist.errors import DamagedFile, check_version, first_line
from nli_dist.io.storage import Location
from nli_dist.methods.targets import Targets
from nli_dist.run.folder import RunFolder

FORMAT_VERSION = 1
_PART = re.compile(r"step-([0-9]+)\.parquet")
_VERSION_KEY = b"format_version"


class DynamicsRecorder:
    """Collects the probabilities between checkpoints. Every worker sees the global batch, so only the first records it."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    @torch.no_grad()
    def add(self, logits: Tensor, labels: Tensor, columns: Mapping[str, Any]) -> None:
        probability = Targets(labels, columns).log_probability(logits.log_softmax(1)).exp()
        self._batches.append(torch.cat([columns[ROW_ADDRESS], probability[:, None]], 1))

    def take(self) -> np.ndarray:
        """Return and clear the records. Each has the row's shard, its position there, and the probability of its label."""
        batches, self._batches = self._batches, []
        return torch.cat(batches).cpu().numpy() if batches else np.zeros((0, 3), np.float32)


def write_dynamics_part(folder: RunFolder, step: int, records: np.ndarray) -> None:
    shard, row = records[:, :2].astype(np.int32).T
    table = pa.table({"shard": shard, "row": row, "probability": records[:, 2]})
    with (folder.dynamics_parts / f"step-{step:09d}.parquet").writer(durable=True) as file:
        pq.write_table(table, file, write_page_checksum=True)


def rewind(folder: RunFolder, step: int) -> None:
    """Delete the parts after a checkpoint's step, since a resumed run writes them again."""
    for number, part in _parts(folder):
        if number > step:
            part.delete()


def summarise_dynamics(folder: RunFolder, rows: Rows) -> None:
    """Replace the parts with one file, which has a line for each row that was trained on. It needs 20 bytes of memory a row."""
    if (parts := _parts(folder)) and not folder.dynamics.exists():
        starts = np.cumsum((0, *rows.shards.sizes))
        passes, total, squares = (np.zeros(len(rows), kind) for kind in (np.int32, np.float64, np.float64))
        for _, part in parts:
            for batch in _batches(part):
                positions = starts[batch["shard"].to_numpy()] + batch["row"].to_numpy()
                probability = batch["probability"].to_numpy().astype(np.float64)
                for sums, values in ((passes, 1), (total, probability), (squares, probability**2)):
                    np.add.at(sums, positions, values)
        fields = {"key": pa.uint64(), "passes": pa.int32(), "confidence": pa.float32(), "variability": pa.float32()}
        schema = pa.schema(fields, {_VERSION_KEY: str(FORMAT_VERSION)})
        with (
            folder.dynamics.writer(durable=True) as file,
            pq.ParquetWriter(file, schema, write_page_checksum=True) as writer,
        ):
            for start, table in zip(starts, rows.shards, strict=False):
                seen = np.flatnonzero(passes[start : start + len(table)])
                count = passes[start + seen]
                mean = total[start + seen] / count
                deviation = np.sqrt(np.maximum(squares[start + seen] / count - mean**2, 0))
                columns = [row_keys(table)[seen], count, mean.astype(np.float32), deviation.astype(np.float32)]
                writer.write_table(pa.table(columns, schema=schema))
    folder.dynamics_parts.delete()


@dataclass(frozen=True)
class Dynamics:
    """A finished run's training dynamics, looked up by a row's pair and label. They need 20 bytes of memory a row."""

    keys: np.ndarray
    sums: np.ndarray
    """For each key, the number of passes, the sum of the label's probabilities, and the sum of their squares."""

    @staticmethod
    def read(folder: RunFolder) -> "Dynamics | None":
        """Read a run's dynamics. Return None if the folder is not a run's, or if the run recorded none."""
        if not folder.dynamics.exists():
            return None
        keys, sums = [np.zeros(0, np.uint64)], [np.zeros((0, 3), np.float32)]
        for batch in _batches(folder.dynamics):
            passes, mean, deviation = (batch[name].to_numpy() for name in ("passes", "confidence", "variability"))
            keys.append(batch["key"].to_numpy().copy())
            sums.append(np.column_stack([passes, passes * mean, passes * (deviation**2 + mean**2)]).astype(np.float32))
        all_keys = np.concatenate(keys)
        order = np.argsort(all_keys, kind="stable")
        all_keys = all_keys[order]
        if not len(all_keys):
            return None
        firsts = np.flatnonzero(np.append(True, all_keys[1:] != all_keys[:-1]))  # The sums of repeated rows are added.
        return Dynamics(all_keys[firsts], np.add.reduceat(np.concatenate(sums)[order], firsts))

    def of(self, table: pa.Table) -> np.ndarray:
        """Return the `sums` of each row of the table. They are 0 for a row that the run did not train on."""
        keys = row_keys(table)
        positions = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.sums[positions] * (self.keys[positions] == keys)[:, None]


def _parts(folder: RunFolder) -> list[tuple[int, Location]]:
    parts = {int(match[1]): file for file in folder.dynamics_parts.children() if (match := _PART.fullmatch(file.name))}
    return sorted(parts.items())


def _batches(file: Location) -> Iterator[pa.RecordBatch]:
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
            version = int((parquet.schema_arrow.metadata or {}).get(_VERSION_KEY, 1))
            check_version(version, FORMAT_VERSION, str(file))
            yield from parquet.iter_batches(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DamagedFile(f"{file} is damaged: {first_line(error)}") from None
