"""The result of `nli_dist.curate`."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from nli_dist.commands.curate.page import curation_page
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.reports.page import Page
from nli_dist.reports.results import Record, Report

if TYPE_CHECKING:  # Without a run, `curate` must not import torch.
    from nli_dist.commands.curate.doubt import Doubts


class CurateResult(Report):
    """The content of `curation.json`. Its DataFrame has each row's marks, as `rows.jsonl` does."""

    doubts: "Doubts | None" = None
    index: pd.Index | None = None
    """The index of the set, if that is a DataFrame."""
    rows_file: dict[str, str] | None = None
    """The path and the checksum of `rows.jsonl`, if it was written. The marks then take no memory."""
    _compressed: Sequence[bytes] = ()

    def keep_marks(self, parts: Iterable[list[dict[str, Any]]]) -> None:
        self._compressed = [zlib.compress(json.dumps(lines).encode(), 1) for lines in parts]

    def to_pandas(self) -> pd.DataFrame:
        """Return the marks of each row of the set, in order. If the set is a DataFrame, they have its index."""
        marks = super().to_pandas()
        return marks.set_axis(self.index) if self.index is not None and len(self.index) == len(marks) else marks

    def _page(self) -> Page:
        return curation_page(self.title, self, self.doubts)

    def _records(self) -> Iterator[Record]:
        if self.rows_file is None:
            return (line for part in self._compressed for line in json.loads(zlib.decompress(part)))
        file = Location.of(self.rows_file["file"])
        if not file.exists() or file.sha256() != self.rows_file["sha256"]:
            raise InputError(f"{file} has changed or gone since `curate` wrote it. Call `curate` again.")
        return map(json.loads, file.read().splitlines())
