"""The user's id and kept columns, which begin each line that a command writes for a row."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nli_dist.io.readers.columns import KEEP, own_values

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class OwnColumns:
    keys: dict[str, str]
    """Each kept column's key in the output."""

    @staticmethod
    def of(keep: Iterable[str], taken: Collection[str], spelling: Callable[[str], str] = str) -> "OwnColumns":
        """`taken` are the output's own keys. Two names are the same if they have the same `spelling`."""
        names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        reserved = {spelling(key) for key in ("id", *taken)}
        keys: dict[str, str] = {}
        for name in names:
            key = name
            if spelling(name) in reserved:
                while key in names or key in keys.values():
                    key = f"input_{key}"
                logger.warning("The kept column '%s' is written as '%s', since the output has such a key.", name, key)
            keys[name] = key
        return OwnColumns(keys)

    @property
    def names(self) -> list[str]:
        return list(self.keys)

    def values(self, table: pa.Table) -> list[dict[str, Any]]:
        """For each row, its `id` and then its kept columns."""
        kept = {KEEP + key: table[KEEP + name] for name, key in self.keys.items()}
        return own_values(pa.table({"id": table["id"], **kept}))
