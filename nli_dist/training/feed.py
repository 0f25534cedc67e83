"""From token rows to what a step consumes, made ahead of the step."""

import queue
import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from torch import Tensor

from nli_dist.data.corpus import REGRESSION_TARGETS, column_matrix
from nli_dist.data.tokens import Pairs, Ragged
from nli_dist.methods.base import Method
from nli_dist.models.batch import Batch, to_device

T = TypeVar("T")

# A worker with no row of a batch still has to call every module, so it runs this row and drops the result.
_FILLER = Pairs(Ragged.of([[0]]), Ragged.of([[0]]))


@dataclass(frozen=True)
class Share:
    """One worker's rows of a batch."""

    rows: int
    batch: Batch
    targets: dict[str, Tensor]

    @staticmethod
    def of(table: pa.Table, method: Method[Any], *, training: bool) -> "Share":
        pairs = Pairs.from_table(table) if len(table) else _FILLER
        batch = method.encoder.pack(method.training_views(pairs) if training else method.views(pairs))
        targets = {"label": table["label"].to_numpy()}
        targets["artifacts"] = np.column_stack([table[name].to_numpy() for name in REGRESSION_TARGETS])
        if "expert" in table.column_names:
            targets["expert"] = column_matrix(table["expert"])
        return Share(len(table), batch, {name: to_device(values, batch.ids.device) for name, values in targets.items()})


def prefetch(items: Iterable[T], depth: int) -> Generator[T, None, None]:
    """The same items, made by a thread that keeps up to `depth` of them ready. Close it to end the thread."""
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
