"""Training dynamics (Swayamdipta et al., 2020): how the model answered each training row, each time that it met it.

The answers are those of the training passes themselves, so they cost no further pass. They go to a file with each
checkpoint, and a resume drops those that came after its own. When the run ends, they are summed up by row.
"""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from nli_dist.data.corpus import PLACE
from nli_dist.data.repeats import row_keys
from nli_dist.data.rows import Rows
from nli_dist.errors import DamagedFile, check_version, first_line
from nli_dist.io.storage import Location
from nli_dist.methods.targets import Targets
from nli_dist.run.folder import RunFolder

FORMAT_VERSION = 1
_PART = re.compile(r"step-([0-9]+)\.parquet")
_VERSION_KEY = b"format_version"


class Recorder:
    """Every worker sees the whole batch, so the first alone records it."""

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    @torch.no_grad()
    def add(self, logits: Tensor, labels: Tensor, columns: Mapping[str, Any]) -> None:
        probability = Targets(labels, columns).log_probability(logits.log_softmax(1)).exp()
        self._batches.append(torch.cat([columns[PLACE], probability[:, None]], 1))

    def take(self) -> np.ndarray:
        """Each answer since the last call: the row's shard, its place there, and the probability of its label."""
        batches, self._batches = self._batches, []
        return torch.cat(batches).cpu().numpy() if batches else np.zeros((0, 3), np.float32)


def write_part(folder: RunFolder, step: int, answers: np.ndarray) -> None:
    shard, row = answers[:, :2].astype(np.int32).T
    content = io.BytesIO()
    table = pa.table({"shard": shard, "row": row, "probability": answers[:, 2]})
    pq.write_table(table, content, write_page_checksum=True)
    (folder.dynamics_parts / f"step-{step:09d}.parquet").write(content.getvalue(), durable=True)


def rewind(folder: RunFolder, step: int) -> None:
    """Forget what came after a checkpoint, since it is about to happen again."""
    for number, part in _parts(folder):
        if number > step:
            part.delete()


def sum_up(folder: RunFolder, rows: Rows) -> None:
    """Replace the parts by one file, with a line for each of `rows` that the run met. It takes 20 bytes a row."""
    if (parts := _parts(folder)) and not folder.dynamics.exists():
        starts = np.cumsum((0, *rows.shards.sizes))
        passes, total, squares = (np.zeros(len(rows), kind) for kind in (np.int32, np.float64, np.float64))
        for _, part in parts:
            for batch in _batches(part):
                places = starts[batch["shard"].to_numpy()] + batch["row"].to_numpy()
                probability = batch["probability"].to_numpy().astype(np.float64)
                for sums, values in ((passes, 1), (total, probability), (squares, probability**2)):
                    np.add.at(sums, places, values)
        fields = {"key": pa.uint64(), "passes": pa.int32(), "confidence": pa.float32(), "variability": pa.float32()}
        schema = pa.schema(fields, {_VERSION_KEY: str(FORMAT_VERSION)})
        with (
            folder.dynamics.writer(durable=True) as file,
            pq.ParquetWriter(file, schema, write_page_checksum=True) as writer,
        ):
            for start, table in zip(starts, rows.shards, strict=False):
                met = np.flatnonzero(passes[start : start + len(table)])
                count = passes[start + met]
                mean = total[start + met] / count
                deviation = np.sqrt(np.maximum(squares[start + met] / count - mean**2, 0))
                columns = [row_keys(table)[met], count, mean.astype(np.float32), deviation.astype(np.float32)]
                writer.write_table(pa.table(columns, schema=schema))
    folder.dynamics_parts.delete()


@dataclass(frozen=True)
class Dynamics:
    """A finished run's, for rows that are found by their pair and label. It takes 20 bytes a training row."""

    keys: np.ndarray
    sums: np.ndarray
    """For each key: the passes, and the sums of the label's probability and of its square."""

    @staticmethod
    def read(folder: RunFolder) -> "Dynamics | None":
        """None for a model that has no run around it, or whose run recorded none."""
        if not folder.dynamics.exists():
            return None
        keys, sums = [np.zeros(0, np.uint64)], [np.zeros((0, 3), np.float32)]
        for batch in _batches(folder.dynamics):
            passes, mean, deviation = (batch[name].to_numpy() for name in ("passes", "confidence", "variability"))
            keys.append(batch["key"].to_numpy().copy())
            sums.append(np.column_stack([passes, passes * mean, passes * (deviation**2 + mean**2)]).astype(np.float32))
        every = np.concatenate(keys)
        order = np.argsort(every, kind="stable")
        every = every[order]
        firsts = np.flatnonzero(np.append(True, every[1:] != every[:-1]))  # a repeated row's passes add up
        return Dynamics(every[firsts], np.add.reduceat(np.concatenate(sums)[order], firsts)) if len(every) else None

    def of(self, table: pa.Table) -> np.ndarray:
        """The `sums` of each row, which are 0 for one that the run did not train on."""
        keys = row_keys(table)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.sums[places] * (self.keys[places] == keys)[:, None]


def _parts(folder: RunFolder) -> list[tuple[int, Location]]:
    found = ((_PART.fullmatch(file.name), file) for file in folder.dynamics_parts.children())
    return sorted(((int(name[1]), file) for name, file in found if name), key=lambda part: part[0])


def _batches(file: Location) -> Iterator[pa.RecordBatch]:
    try:
        with file.open() as stream:
            parquet = pq.ParquetFile(stream, page_checksum_verification=True)
            version = int((parquet.schema_arrow.metadata or {}).get(_VERSION_KEY, 1))
            check_version(version, FORMAT_VERSION, str(file))
            yield from parquet.iter_batches(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise DamagedFile(f"{file} is damaged: {first_line(error)}") from None
