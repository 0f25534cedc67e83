"""A check for two columns that could both fill a role, such as `gold` and `label`, and that disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.io.readers.columns import ALTERNATIVE, setting_for
from nli_dist.io.readers.formats.base import Chunk
from nli_dist.labels import DROP, LETTERS, MAX_LABELS, label_key, synonym
from nli_dist.plurals import counted
from nli_dist.wording import worded

ColumnPair = tuple[str, str, str]
"""A role, the column that is used for it, and another column that could have been used."""


class ColumnConflicts:
    """Counts the rows in which a column that is used differs from an alternative to it, over one pass of a set."""

    def __init__(self) -> None:
        self._texts: Counter[ColumnPair] = Counter()
        self._labels: defaultdict[ColumnPair, Counter[tuple[str, str]]] = defaultdict(Counter)

    def add(self, chunk: Chunk) -> None:
        for column in chunk.table.column_names:
            if not column.startswith(ALTERNATIVE):
                continue
            _, role, other = column.split(":", 2)
            column_pair, cells = (role, chunk.names[role], other), chunk.table.select([role, column])
            if role != "label":
                ours, theirs = map(pc.utf8_trim_whitespace, cells.columns)
                self._texts[column_pair] += pc.sum(
                    pc.and_(pc.not_equal(ours, theirs), pc.not_equal(theirs, ""))
                ).as_py()
            elif len(self._labels[column_pair]) <= MAX_LABELS**2:
                self._labels[column_pair].update(_label_pairs(cells))

    def notices(self) -> Iterator[str]:
        differing = self._texts + Counter(
            {column_pair: _disagreements(pairs) for column_pair, pairs in self._labels.items()}
        )
        for (role, taken, other), count in differing.items():
            found = f"the {role} is taken from the column {taken!r}, but {other!r} differs from it"
            yield worded("{} in {}. Choose one with {}.", found, counted(count, "row"), setting_for(role))


def _label_pairs(cells: pa.Table) -> Counter[tuple[str, str]]:
    """Count each combination of labels in two columns, leaving out rows where either has no label."""
    pairs: Counter[tuple[str, str]] = Counter()
    grouped = cells.group_by(cells.column_names, use_threads=False).aggregate([([], "count_all")])
    for ours, theirs, count in zip(*grouped.to_pydict().values(), strict=True):
        pair = _name(ours), _name(theirs)
        if not {"", DROP, "-1"}.intersection(pair):
            pairs[pair] += count
    return pairs


def _name(cell: str) -> str:
    key = label_key(cell[:100])
    return LETTERS.get(key) or synonym(key) or key


def _disagreements(pairs: Counter[tuple[str, str]]) -> int:
    """Count the rows in which two label columns differ. Numbers that map one to one to names do not count."""
    ours, theirs = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if all(map(str.isdigit, ours)) == all(map(str.isdigit, theirs)):
        return sum(count for pair, count in pairs.items() if pair[0] != pair[1])
    matched: dict[str, str] = {}
    for (one, other), _ in pairs.most_common():
        if one not in matched and other not in matched.values():
            matched[one] = other
    return sum(count for (one, other), count in pairs.items() if matched.get(one) != other)
