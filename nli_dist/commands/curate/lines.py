"""The lines of `rows.jsonl`, one for each row of the input, and the rows to leave out of the clean file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.commands.curate.dropping import REASONS
from nli_dist.commands.curate.marks import Marks
from nli_dist.data.rows import Rows
from nli_dist.io.readers.pair_reader import FILE, NUMBER, POSITION, PROBLEM
from nli_dist.labels import DROP

if TYPE_CHECKING:  # Without a run, `curate` must not import torch.
    from nli_dist.commands.curate.doubt import Doubts

KEYS = ("label", "duplicate_of", "conflict", "leak", "shortcut", "dropped", "problem")
RUN_KEYS = ("label_doubt", "suggested_label", "confidence", "variability")
_UNREADABLE = "its cells could not be read."
_NOT_READ = "it is too long for the run's model, or that knows no word of some of its text, so its label is not judged."


@dataclass(frozen=True)
class Curation:
    """The marks, the doubts and the code in `REASONS` of each labelled row."""

    marks: Marks
    doubts: "Doubts | None"
    reasons: np.ndarray

    def values(self, positions: np.ndarray) -> list[dict[str, Any]]:
        """Return the marks of the rows at `positions`, except `duplicate_of`, which needs the ids of other rows."""
        marks, doubts = self.marks, self.doubts
        columns = {
            "conflict": marks.repeats.conflict[positions].tolist(),
            "leak": marks.leak[positions].tolist(),
            "shortcut": _rounded(marks.shortcut[positions]),
            "dropped": [REASONS[code] for code in self.reasons[positions]],
        }
        if doubts is not None:
            columns["label_doubt"] = _rounded(doubts.doubt[positions])
            columns["suggested_label"] = [
                None if doubt is None else doubts.labels[label]
                for doubt, label in zip(columns["label_doubt"], doubts.suggested[positions], strict=True)
            ]
            columns |= {name: _rounded(getattr(doubts, name)[positions]) for name in ("confidence", "variability")}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def lines(self, all_rows: Rows, kept: KeptColumns) -> Iterator[list[dict[str, Any]]]:
        """Yield the lines, one shard at a time. `all_rows` includes the unlabelled and bad rows, whose marks are all null."""
        blank = dict.fromkeys([*KEYS, *(RUN_KEYS if self.doubts else ())])
        original, done, position = self.marks.repeats.original, 0, 0
        is_repeated, ids = np.zeros(len(original), bool), dict[int, Any]()
        is_repeated[original[original >= 0]] = True

        def unreadable(stop: int) -> list[dict[str, Any]]:
            user_columns = dict.fromkeys(["id", *kept.keys.values()]) | blank | {"problem": _UNREADABLE}
            return [
                user_columns | {"id": None if "id" in all_rows.names else number}
                for number in range(position + 1, stop)
            ]

        for table in all_rows.shards:
            lines, count = [], pc.sum(pc.not_equal(table["label"], DROP)).as_py()
            marked = enumerate(self.values(np.arange(done, done + count)), done)
            for user_columns, row in zip(
                kept.values(table), table.select(["label", POSITION, PROBLEM]).to_pylist(), strict=True
            ):
                if row[POSITION] > position + 1:
                    lines += unreadable(row[POSITION])
                line, position = user_columns | blank | {"problem": row[PROBLEM]}, row[POSITION]
                if row["label"] != DROP:
                    index, values = next(marked)
                    if is_repeated[index]:
                        ids[index] = user_columns["id"]
                    line |= values | {"label": row["label"], "duplicate_of": ids.get(original[index])}
                    if self.doubts and values["label_doubt"] is None:
                        line["problem"] = _NOT_READ
                lines.append(line)
            done += count
            yield lines
        yield unreadable(all_rows.positions + 1)


class DroppedRows:
    """The set of dropped rows, each as (file number, row number). It takes one byte for each line of the input."""

    def __init__(self, rows: Rows, reasons: np.ndarray) -> None:
        self._files: dict[int, bytearray] = {}
        done = 0
        for index in range(len(rows.shards.sizes)):
            table = rows.shards.read(index, [FILE, NUMBER])
            for row in table.filter(reasons[done : (done := done + len(table))] > 0).to_pylist():
                flags = self._files.setdefault(row[FILE], bytearray())
                flags += bytes(row[NUMBER] - len(flags)) + b"\1"

    def __contains__(self, row: Any) -> bool:
        flags = self._files.get(row[0], b"")
        return row[1] < len(flags) and bool(flags[row[1]])


def _rounded(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.astype(float).round(7).tolist()]
