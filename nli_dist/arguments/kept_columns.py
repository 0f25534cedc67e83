"""The id column and the `--keep` columns, which a command copies from each input row to its line of output."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nli_dist.io.readers.columns import KEEP, user_values

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class KeptColumns:
    keys: dict[str, str]
    """This maps the name of each kept column to its key in the output."""

    @staticmethod
    def of(keep: Iterable[str], output_keys: Collection[str], normalize: Callable[[str], str] = str) -> "KeptColumns":
        """Choose a key for each column. If a name matches one of `output_keys` after `normalize`, `input_` is put
        before it."""
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        reserved = {normalize(key) for key in ("id", *output_keys)}
        keys: dict[str, str] = {}
        for name in names:
            key = name
            if normalize(name) in reserved:
                while key in names or key in keys.values():
                    key = f"input_{key}"
                logger.warning("The kept column '%s' is written as '%s', since the output has such a key.", name, key)
            keys[name] = key
        return KeptColumns(keys)

    @property
    def names(self) -> list[str]:
        return list(self.keys)

    def values(self, table: pa.Table) -> list[dict[str, Any]]:
        """Return a dict for each row, with its `id` and then its kept columns."""
        kept = {KEEP + key: table[KEEP + name] for name, key in self.keys.items()}
        return user_values(pa.table({"id": table["id"], **kept}))
