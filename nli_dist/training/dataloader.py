"""Turn tables of token ids into batches of tensors, in a thread that works ahead of the training step."""

import json
import queue
import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from torch import Tensor

from nli_dist.data.corpus import TOKENS, column_matrix, token_pairs
from nli_dist.data.tokens import Pairs, Ragged
from nli_dist.methods.base import Method, Outputs
from nli_dist.methods.targets import CODES, text_code
from nli_dist.models.batch import Batch, to_device
from nli_dist.training.process_group import Group

T = TypeVar("T")

# A worker that gets no rows of a batch must still call every module, so it runs this row and drops the result.
_DUMMY_ROW = Pairs(Ragged.of([[0]]), Ragged.of([[0]]))


def pack_rows(table: pa.Table, method: Method[Any], *, training: bool) -> Batch:
    pairs = token_pairs(table) if len(table) else _DUMMY_ROW
    return method.encoder.pack(method.training_views(pairs) if training else method.views(pairs))


@dataclass(frozen=True)
class LocalBatch:
    """One worker's rows of a training batch: their packed tokens, and their other columns."""

    rows: int
    batch: Batch
    tensors: dict[str, Tensor]
    texts: dict[str, pa.ChunkedArray]
    """The columns whose values are JSON text, such as the ids."""

    @staticmethod
    def of(table: pa.Table, method: Method[Any]) -> "LocalBatch":
        batch, tensors, texts = pack_rows(table, method, training=True), {}, {}
        for name in (name for name in table.column_names if name not in TOKENS):
            column = table[name]
            if pa.types.is_string(column.type):
                texts[name] = column
            else:
                values = column_matrix(column) if pa.types.is_fixed_size_list(column.type) else column.to_numpy()
                tensors[name] = to_device(values, batch.ids.device)
        return LocalBatch(len(table), batch, tensors, texts)

    def gather(self, outputs: Outputs, group: Group, rows: int) -> tuple[Outputs, Tensor, dict[str, Any]]:
        """Return the outputs, labels and other columns of the global batch, which has `rows` rows, from all workers."""
        local = {f"output {name}": values[: self.rows] for name, values in outputs.items()}
        whole = group.whole_batch(local | {f"column {name}": values for name, values in self.tensors.items()}, rows)
        columns: dict[str, Any] = {name: whole[f"column {name}"].detach() for name in self.tensors}
        columns |= {name: partial(_whole_column, column, group, rows) for name, column in self.texts.items()}
        columns |= {name + CODES: partial(_whole_codes, column, group, rows) for name, column in self.texts.items()}
        return {name: whole[f"output {name}"] for name in outputs}, columns.pop("label").long(), columns


def _whole_column(column: pa.ChunkedArray, group: Group, rows: int) -> list[Any]:
    return [json.loads(value) for value in group.whole_column(column.to_pylist(), rows)]


def _whole_codes(column: pa.ChunkedArray, group: Group, rows: int) -> Tensor:
    """Return `Targets.codes` of a text column. A code travels in two halves, since fp32 holds only 24 bits exactly."""
    halves = np.array([divmod(text_code(json.loads(value)), 2**24) for value in column.to_pylist()], np.float32)
    whole = group.whole_batch({"halves": to_device(halves.reshape(-1, 2), group.device)}, rows)["halves"].long()
    return whole[:, 0] * 2**24 + whole[:, 1]


def prefetch(items: Iterable[T], depth: int) -> Generator[T, None, None]:
    """Yield the items from a thread that keeps up to `depth` of them ready. Close the generator to end the thread."""
    ready: queue.Queue[tuple[str, Any]] = queue.Queue(depth)
    closed = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put(("item", item))
                if closed.is_set():
                    return
            ready.put(("end", None))
        except BaseException as error:
            ready.put(("error", error))

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (message := ready.get())[0] == "item":
            yield message[1]
        if message[0] == "error":
            raise message[1]
    finally:
        closed.set()
        while not ready.empty():
            ready.get_nowait()
