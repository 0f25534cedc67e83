"""A check for rows that have the same id. The ids' hashes are kept on disk, so it takes little memory."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from nli_dist.io.readers.columns import setting_for
from nli_dist.plurals import counted
from nli_dist.wording import worded

_PARTS = 64
_PART_BYTES_IN_MEMORY = 1 << 16


def id_hashes(ids: pa.ChunkedArray) -> np.ndarray:
    import pandas as pd  # pandas is slow to import, and sets without an id column do not need it here.

    return pd.util.hash_array(ids.to_numpy(), categorize=False)


class RepeatedIds(ExitStack):
    """Collects the hashes of a set's ids, in any order. Its temporary files are removed when its `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._parts = [
            self.enter_context(tempfile.SpooledTemporaryFile(_PART_BYTES_IN_MEMORY))  # noqa: SIM115
            for _ in range(_PARTS)
        ]

    def add(self, hashes: np.ndarray) -> None:
        which = hashes % _PARTS
        for number, part in enumerate(self._parts):
            part.write(hashes[which == number].tobytes())

    def notices(self, ids: Iterable[pa.ChunkedArray]) -> Iterator[str]:
        """Yield a warning if ids repeat. `ids` is a new pass over the ids, which is read only until an example is found."""
        count, examples = 0, []
        for part in self._parts:
            part.seek(0)
            hashes = np.sort(np.frombuffer(part.read(), np.uint64))
            again = hashes[1:][hashes[1:] == hashes[:-1]]
            count += len(again)
            examples.append(np.unique(again)[:1000].copy())
        if count:
            known = np.concatenate(examples)
            found = (cell for some in ids for cell in some.filter(np.isin(id_hashes(some), known)))
            example = next((json.loads(cell.as_py()) for cell in found), None)
            problem = (
                f"ids are repeated: {counted(count, 'row has', 'rows have')} the id of an earlier row, such as "
                f"{repr(example)[:60]}. Every row is read, but results cannot be matched to rows by these ids."
            )
            yield worded("{} If another column tells the rows apart, name it with {}.", problem, setting_for("id"))
